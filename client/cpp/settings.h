// Reading single settings. tests/client/conformance holds the Python package to the same rules.

#ifndef KERNCACHE_CLIENT_CPP_SETTINGS_H_
#define KERNCACHE_CLIENT_CPP_SETTINGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace kerncache {

// Returns an environment variable, or "" if it is unset.
std::string Variable(const char* name);

// Reads a positive duration. A bare number means seconds.
absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_SETTINGS_H_
