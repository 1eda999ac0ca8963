// Sorting a compile's trace into what its object may depend on, and the rest.

#ifndef KERNCACHE_CLIENT_CC_OBSERVATION_H_
#define KERNCACHE_CLIENT_CC_OBSERVATION_H_

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cc/record.h"
#include "client/cc/trace.pb.h"

namespace kerncache::cc {

struct PathUse {
  // Normalized.
  std::string path;
  bool is_opened = false;
  // As in Trace::Access.
  uint64_t inode = 0;
};

// It leaves out the source, the compile's own files, and what the toolchain's identity covers.
struct Observation {
  // The preprocessor's search for headers.
  std::vector<PathUse> headers;
  // The same in sources that nvcc has generated, and the directory of those.
  std::vector<PathUse> later_headers;
  std::string temporary_directory;
  // All else, such as what a compiler's script reads.
  std::vector<PathUse> others;
  std::set<std::string> variables;
};

// An error gives the reason why the object cannot be shared.
absl::StatusOr<Observation> Observe(Search& search, const Finished& finished);

// Whether programs use this path only to be loaded, to translate messages or to learn about the
// machine. What they learn of that shows in the toolchain's identity.
bool IsSystemPath(std::string_view path);

// The same for a whole program.
bool OnlyAsksAboutMachine(const Trace::Program& program);

bool IsNvcc(const Trace::Program& program);

// nvcc runs each of its steps with `sh -c`.
bool IsShellOfNvcc(const Trace& trace, const Trace::Program& program);

// Says that a file is the reason why an object cannot be shared.
absl::Status Unshareable(std::string_view path, std::string_view reason);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_OBSERVATION_H_
