#ifndef KERNCACHE_CLIENT_OPTIONS_H_
#define KERNCACHE_CLIENT_OPTIONS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace kerncache {

// Where the daemon is, and how to deal with it.
struct ClientOptions {
  // Fills each member from the variable named beside it. A bad value is INVALID_ARGUMENT.
  static absl::StatusOr<ClientOptions> FromEnvironment();

  // KERNCACHE_ENDPOINT: "unix:DIR/grpc.sock" or "HOST:PORT". Empty means the system's service if
  // it is running, else the daemon that this user started.
  std::string endpoint;

  // KERNCACHE_TIMEOUT: a call fails with DEADLINE_EXCEEDED once the daemon is silent for this long.
  absl::Duration timeout = absl::Seconds(10);

  // KERNCACHE_NAMESPACE: the namespace of keys that name none. Empty means the caller's own.
  std::string default_namespace;
  // KERNCACHE_READ_NAMESPACES: where such keys are looked up first, in order.
  std::vector<std::string> read_namespaces;

  // KERNCACHE_TRUSTED_USERS: names or ids of users whose daemon may serve this process over a Unix
  // socket, besides root, `kerncache` and the caller.
  std::vector<std::string> trusted_users;

  // The rest applies to TCP alone.
  std::string token;       // KERNCACHE_TOKEN
  std::string tls_ca;      // KERNCACHE_TLS_CA: a PEM file. Empty means the system's roots.
  std::string tls_cert;    // KERNCACHE_TLS_CERT: a PEM file with the client's certificate.
  std::string tls_key;     // KERNCACHE_TLS_KEY: a PEM file with its key.
  bool plaintext = false;  // KERNCACHE_PLAINTEXT=1: no TLS.

  // Whether one of `read_namespaces` that the caller may not read is left out, with a warning on
  // standard error, instead of failing every get. FromEnvironment sets this.
  bool skip_unreadable = false;

  // KERNCACHE_LABEL, else the one that `kerncache run` chose: given to the entries that this
  // client makes or uses. Empty for none.
  std::string label;
  // The run for which its lookups are counted, as `kerncache run` passes it on. With a label but
  // without this, the process is a run of its own.
  std::string run_id;
};

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_OPTIONS_H_
