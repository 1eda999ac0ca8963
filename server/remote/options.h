#ifndef KERNCACHE_SERVER_REMOTE_OPTIONS_H_
#define KERNCACHE_SERVER_REMOTE_OPTIONS_H_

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

struct Options {
  std::string bucket;  // Empty for no tier.
  std::string prefix;  // Empty, or ends with '/'.

  std::string endpoint;  // Empty for Amazon's own.
  std::string region;
  Addressing addressing = Addressing::kAuto;
  Credentials credentials;
  std::string ca_bundle;

  std::string cluster_secret;
  absl::Duration timeout;     // The longest wait for any response.
  absl::Duration lease_time;  // After which a silent node's lease is taken over.
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_OPTIONS_H_
