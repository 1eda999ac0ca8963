#ifndef KERNCACHE_CLIENT_CC_CAPTURE_H_
#define KERNCACHE_CLIENT_CC_CAPTURE_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace kerncache::cc {

// Collects what another process writes to one of its streams.
class Capture {
 public:
  static absl::StatusOr<Capture> InFile();

  // In a pseudo-terminal of the size of `terminal`, so that a compiler uses its colours.
  static absl::StatusOr<Capture> InTerminalLike(int terminal);

  // What the process is to write to.
  int sink() const { return sink_.get(); }

  // A terminal holds little, so call this while the process runs.
  void CollectUntilReadable(int descriptor);

  std::string Take();

 private:
  explicit Capture(Descriptor sink, Descriptor master = Descriptor())
      : sink_(std::move(sink)), master_(std::move(master)) {}

  void CollectAvailable();

  Descriptor sink_;
  Descriptor master_;  // The terminal's other end, if it is one.
  std::string text_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_CAPTURE_H_
