// Reading single settings. tests/client/conformance holds the Python package to the same rules.

#ifndef KERNCACHE_CLIENT_CPP_SETTINGS_H_
#define KERNCACHE_CLIENT_CPP_SETTINGS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kerncache/client_options.h"

namespace kerncache {

// What `kerncache run` passes on to its job: "ID LABEL", and 1 if KERNCACHE_ENDPOINT is the user's
// own daemon, which the job may start again, and not one that the user named.
inline constexpr char kRunVariable[] = "KERNCACHE_RUN";
inline constexpr char kAutostartVariable[] = "KERNCACHE_AUTOSTART";

// The host on which `kerncache run` has seen to the daemon's settings, and will wait for its
// uploads.
inline constexpr char kRunHostVariable[] = "KERNCACHE_RUN_HOST";

inline constexpr char kShareVariable[] = "KERNCACHE_SHARE";

// Returns an environment variable, or "" if it is unset.
std::string Variable(const char* name);

// Protobuf's strings must be UTF-8, and a daemon could only say that it cannot parse the request.
absl::Status CheckUtf8(std::string_view what, const std::string& text);

// Refuses a label that is empty, too long or not UTF-8.
absl::Status CheckLabelText(const std::string& text);

// Makes any bytes valid UTF-8 of at most `limit` bytes.
std::string FitText(const std::string& text, size_t limit);

std::string NewRunId();

// Returns a serialized v1::RunIdentity, or "" outside a run.
absl::StatusOr<std::string> RunMetadata(const ClientOptions& options);

// Reads a positive duration. A bare number means seconds.
absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_SETTINGS_H_
