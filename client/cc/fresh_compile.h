// Running the compiler itself, after a miss or to check a hit.

#ifndef KERNCACHE_CLIENT_CC_FRESH_COMPILE_H_
#define KERNCACHE_CLIENT_CC_FRESH_COMPILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cc/key.h"
#include "client/cc/search.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

struct FreshCompile {
  // As waitpid gives it.
  int status = 0;
  absl::Duration cost;
  // The files in its depfile.
  Words listed;
  // An error gives the reason why it cannot be shared.
  absl::StatusOr<Variant> variant = absl::AbortedError("the compiler fails");
};

// Leaves the caller all of the compiler's outputs. `before` has been used to make `compile_key`.
// After an error, the command has yet to be run.
absl::StatusOr<FreshCompile> CompileAfresh(const Search& before, const CompileKey& compile_key);

// Says how a variant whose record holds differs from what was just made, or returns "".
std::string CompareWithStored(const Search& search, const Variant& stored,
                              const FreshCompile& fresh);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_FRESH_COMPILE_H_
