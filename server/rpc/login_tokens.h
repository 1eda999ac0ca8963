#ifndef KERNCACHE_SERVER_RPC_LOGIN_TOKENS_H_
#define KERNCACHE_SERVER_RPC_LOGIN_TOKENS_H_

#include <map>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/cache/access.h"

namespace kerncache::rpc {

// The tokens that login.sock has given out. They last until the daemon stops. Thread-safe.
class LoginTokens {
 public:
  // Returns the token that stands for a local caller.
  std::string LogIn(const cache::Caller& caller);

  std::optional<cache::Caller> CallerWith(const std::string& token) const;

 private:
  mutable absl::Mutex mu_;
  // One token for each identity, however often it logs in.
  std::map<cache::Caller, std::string> tokens_ ABSL_GUARDED_BY(mu_);
  // Keyed by digest, so that the time of a lookup reveals nothing about any token.
  std::map<std::string, cache::Caller> callers_by_digest_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_LOGIN_TOKENS_H_
