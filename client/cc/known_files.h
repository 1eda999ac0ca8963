// Caches file digests by stat, so that a hit need not read thousands of headers again.

#ifndef KERNCACHE_CLIENT_CC_KNOWN_FILES_H_
#define KERNCACHE_CLIENT_CC_KNOWN_FILES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "client/cc/files.h"
#include "common/descriptor.h"

namespace kerncache::cc {

// A set of pairs of a file's stat and the digest of its content, shared by the user's processes. It
// is a table of hashes, in which a new one overwrites an old one, so it needs no lock.
class KnownFiles {
 public:
  KnownFiles();

  // Reads the file, unless its digest is known to be `likely`.
  absl::StatusOr<std::string> DigestOf(const std::string& path, const Stat& stat,
                                       const std::string& likely);

  // `stat` must be from before the file was read. Does nothing if a change might not show in it.
  void Add(const std::string& path, const Stat& stat, std::string_view digest);

 private:
  bool Has(const Stat& stat, std::string_view digest) const;

  Descriptor table_;
  absl::flat_hash_map<dev_t, uint32_t> file_systems_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_KNOWN_FILES_H_
