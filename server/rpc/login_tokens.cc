#include "server/rpc/login_tokens.h"

#include <openssl/rand.h>

#include "absl/strings/escaping.h"
#include "common/sha256.h"

namespace kerncache::rpc {
namespace {

std::string RandomToken() {
  std::string bytes(32, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), 32) != 1) std::abort();
  return absl::BytesToHexString(bytes);
}

}  // namespace

std::string LoginTokens::LogIn(const cache::Caller& caller) {
  const absl::MutexLock lock(&mu_);
  std::string& token = tokens_[caller];
  if (token.empty()) {
    token = RandomToken();
    callers_by_digest_.emplace(Sha256(token), caller);
  }
  return token;
}

std::optional<cache::Caller> LoginTokens::CallerWith(const std::string& token) const {
  const std::string digest = Sha256(token);
  const absl::ReaderMutexLock lock(&mu_);
  const auto found = callers_by_digest_.find(digest);
  return found == callers_by_digest_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace kerncache::rpc
