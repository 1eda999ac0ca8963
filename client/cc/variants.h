// Choosing among the variants of an entry.

#ifndef KERNCACHE_CLIENT_CC_VARIANTS_H_
#define KERNCACHE_CLIENT_CC_VARIANTS_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cc/stored.pb.h"
#include "kerncache/v1/cache.pb.h"

namespace kerncache::cc {

inline constexpr size_t kMaxReasonSize = 1000;

// Says that a variant's record holds, and yet a new compile gives something else.
inline absl::Status WrongValueError(const std::string& how) {
  return absl::AlreadyExistsError(how);
}

// Takes a variant and returns OK, or says why that does not suit.
using Use = absl::FunctionRef<absl::Status(const Variant&)>;

struct Choice {
  bool taken = false;
  // Whether any variant could be parsed, and was recent enough.
  bool has_fresh = false;
  // Whether one has proved wrong.
  bool has_wrong = false;
  v1::ReportRequest::Outcome outcome;
};

// When this run began to make everything again, in seconds since 1970, or 0.
double RefreshStart();

// Whether KERNCACHE_CHECK asks for each hit to be compiled again, and compared.
bool IsChecking();

// Offers `use` the variants that are not from before RefreshStart(), newest first, until it takes
// one. The lookup began at `started`. It is an error if `bytes` are not the entry's files.
absl::StatusOr<Choice> Choose(const v1::Entry& entry, std::string_view bytes, absl::Time started,
                              Use use);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_VARIANTS_H_
