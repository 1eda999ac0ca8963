#ifndef KERNCACHE_CLIENT_CC_SCANNER_H_
#define KERNCACHE_CLIENT_CC_SCANNER_H_

#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "client/cc/directives.h"

namespace kerncache::cc {

// Reads the files of a compile. nvcc writes its depfile long before it ends, so this begins on them
// meanwhile, in the background. Not thread-safe.
class Scanner {
 public:
  struct Scan {
    std::string digest;
    Directives directives;
  };

  // Call just before the compiler starts.
  Scanner(std::string depfile, bool is_nvcc);
  ~Scanner() { Stop(); }

  // Returns what the file held at some time since the construction.
  absl::StatusOr<Scan> Take(const std::string& path);

 private:
  void ReadAhead(const std::string& depfile);
  void Stop();
  absl::StatusOr<Scan> Read(const std::string& path);

  absl::flat_hash_map<std::string, absl::StatusOr<Scan>> ahead_;
  std::string buffer_;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_SCANNER_H_
