#ifndef KERNCACHE_SERVER_REMOTE_OPTIONS_H_
#define KERNCACHE_SERVER_REMOTE_OPTIONS_H_

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace kerncache::remote {

struct Credentials {
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;
};

// Where a URL names the bucket: before the endpoint's host, or in the path.
enum class Addressing { kAuto, kVirtual, kPath };

// At most one of `bucket` and `directory` is set. With neither there is no tier.
struct Options {
  std::string bucket;
  std::string prefix;  // Empty, or ends with '/'.

  std::string endpoint;  // Empty for Amazon's own.
  std::string region;
  Addressing addressing = Addressing::kAuto;
  Credentials credentials;
  std::string credential_process;  // A shell command that takes the place of `credentials`.
  std::string ca_bundle;

  std::string directory;  // Absolute.
  uint64_t max_size = 0;  // The directory's budget.
  // Whether the directory is this user's alone, and takes every namespace of the daemon.
  bool is_personal = false;

  std::string cluster_secret;  // If empty, a directory keeps one of its own.
  absl::Duration timeout;      // The longest wait for any response.
  absl::Duration lease_time;   // After which a silent node's lease is taken over.
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_OPTIONS_H_
