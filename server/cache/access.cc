#include "server/cache/access.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>

#include "common/sha256.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cache {
namespace {

constexpr std::string_view kRedisPrefix = "redis:";
constexpr const char* kVerbs[] = {"read", "write", "delete from"};

bool SameDigest(const std::string& a, const std::string& b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

const Caller& Caller::Daemon() {
  static const Caller* const kDaemon = new Caller{.name = "daemon:tuner"};
  return *kDaemon;
}

bool Principals::Contain(const Caller& caller) const {
  return everyone || names.contains(caller.name) ||
         std::ranges::any_of(caller.groups, [&](gid_t group) { return groups.contains(group); });
}

bool Principals::Contain(const Principals& others) const {
  return everyone || (!others.everyone && std::ranges::includes(names, others.names) &&
                      std::ranges::includes(groups, others.groups));
}

bool Policy::IsAdmin(const Caller& caller) const {
  static const uid_t kOwnUid = geteuid();
  return caller.uid == 0U || caller.uid == kOwnUid || admins.Contain(caller);
}

std::string Policy::HomeOf(const Caller& caller) const {
  if (caller.name.starts_with(kRedisPrefix)) return caller.name.substr(kRedisPrefix.size());
  // A Unix user who is created later must not own a shared namespace that has the same name.
  const bool taken = caller.name == kTunedNamespace || namespaces.contains(caller.name);
  return taken ? "user:" + caller.name : caller.name;
}

bool Policy::Allows(const Caller& caller, Right right, const std::string& space) const {
  if (caller.name == Caller::Daemon().name) return true;
  if (space == kTunedNamespace && right != Right::kDelete) return right == Right::kRead;
  if (space == HomeOf(caller) || IsAdmin(caller)) return true;
  const auto shared = namespaces.find(space);
  return shared != namespaces.end() &&
         (shared->second.writers.Contain(caller) ||
          (right == Right::kRead && shared->second.readers.Contain(caller)));
}

absl::Status Policy::Check(const Caller& caller, Right right, const std::string& space) const {
  if (Allows(caller, right, space)) return absl::OkStatus();
  return absl::PermissionDeniedError(fmt::format("{} may not {} namespace {}",
                                                 Printable(caller.name),
                                                 kVerbs[static_cast<int>(right)], Quote(space)));
}

std::optional<Caller> Policy::CallerWithToken(std::string_view token) const {
  const std::string digest = Sha256(token);
  for (const auto& [name, known] : token_digests) {
    if (SameDigest(digest, known)) return Caller{.name = "token:" + name};
  }
  return std::nullopt;
}

std::optional<Caller> Policy::CallerWithRedisPassword(std::string_view password) const {
  const std::string digest = Sha256(password);
  for (const auto& [name, shared] : namespaces) {
    if (SameDigest(digest, shared.redis_password_digest)) {
      return Caller{.name = fmt::format("{}{}", kRedisPrefix, name)};
    }
  }
  return std::nullopt;
}

std::vector<std::string> Policy::Warnings() const {
  std::vector<std::string> warnings;
  for (const auto& [name, shared] : namespaces) {
    if (!shared.read_first || !shared.writers.everyone) continue;
    warnings.push_back(
        fmt::format("anyone may write namespace {}, which all jobs read first, and so run code in "
                    "every job: name its writers, or drop read_first",
                    Quote(name)));
  }
  return warnings;
}

bool Policy::HasRedisPasswords() const {
  return std::ranges::any_of(
      namespaces, [](const auto& named) { return !named.second.redis_password_digest.empty(); });
}

}  // namespace kerncache::cache
