// Who is at the other end of a connection.

#ifndef KERNCACHE_SERVER_NET_IDENTITY_H_
#define KERNCACHE_SERVER_NET_IDENTITY_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/descriptor.h"
#include "server/cache/access.h"

namespace kerncache::net {

// The name of a TCP caller without credentials, where those are let in.
inline constexpr char kAnonymous[] = "tcp:anonymous";

// The TLS and authentication settings for TCP. The first three hold PEM text.
struct TcpSecurity {
  std::string certificate;  // Empty for no TLS.
  std::string key;
  std::string client_ca;  // Empty for no client certificates.
  bool insecure = false;

  // Whether a caller needs no credentials, given whether any are configured for its protocol.
  bool AdmitsAnyone(bool has_secrets) const {
    return insecure && !has_secrets && client_ca.empty();
  }
};

struct LocalPeer {
  cache::Caller caller;
  pid_t pid;
};

// Asks the kernel about a Unix socket. The caller's name is left empty.
absl::StatusOr<LocalPeer> IdentifyPeer(const Descriptor& socket);

// Returns the user's name, or "uid:1234" if there is no such user. May take seconds, as with LDAP.
absl::StatusOr<std::string> UserName(uid_t uid);

}  // namespace kerncache::net

#endif  // KERNCACHE_SERVER_NET_IDENTITY_H_
