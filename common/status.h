// Propagating absl::Status.

#ifndef KERNCACHE_COMMON_STATUS_H_
#define KERNCACHE_COMMON_STATUS_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#define KC_RETURN_IF_ERROR(expression)                                      \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

// KC_ASSIGN_OR_RETURN(const int port, ParsePort(text));
#define KC_ASSIGN_OR_RETURN(target, ...) \
  KC_ASSIGN_(KC_JOIN_(result_, __LINE__), target, __VA_ARGS__)
#define KC_ASSIGN_(result, target, ...)                \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
#define KC_JOIN_(a, b) KC_PASTE_(a, b)
#define KC_PASTE_(a, b) a##b

namespace kerncache {

// The distributions build abseil with a string_view of its own, which does not convert.
inline absl::string_view AbslView(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view StdView(absl::string_view text) { return {text.data(), text.size()}; }

inline std::string_view Message(const absl::Status& status) { return StdView(status.message()); }

// Returns `status` with "context: " before its message. OK stays OK.
absl::Status WithContext(const absl::Status& status, std::string_view context);

// Returns the current errno as a status that reads "context: No such file or directory".
absl::Status ErrnoError(std::string_view context);

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_STATUS_H_
