// Who is calling, and what they may do.

#ifndef KERNCACHE_SERVER_CACHE_ACCESS_H_
#define KERNCACHE_SERVER_CACHE_ACCESS_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace kerncache::cache {

class Run;

// Holds the GEMMs that the daemon tuned. Everyone reads it, and only the daemon writes it.
inline constexpr char kTunedNamespace[] = "@tuned";

// An authenticated identity.
struct Caller {
  // The daemon itself, which may do anything.
  static const Caller& Daemon();

  // A Unix user's name, else "uid:1234", "token:NAME", "cert:COMMON-NAME", "redis:NAMESPACE" or
  // "tcp:anonymous". No user's name holds a colon.
  std::string name;
  std::optional<uid_t> uid;
  std::vector<gid_t> groups;
  // The job that the call says it belongs to, among this user's. May be null.
  std::shared_ptr<Run> run;

  // NOLINTNEXTLINE(modernize-use-nullptr): it trips on the 0 in the compiler's own definition.
  auto operator<=>(const Caller&) const = default;
};

struct Principals {
  bool everyone = false;
  std::set<std::string> names;
  std::set<gid_t> groups;

  bool Contain(const Caller& caller) const;
  bool Contain(const Principals& others) const;
};

struct SharedNamespace {
  Principals readers;
  Principals writers;  // They may read too.
  // Whether a get that names no namespace tries this one before the caller's own.
  bool read_first = false;
  // Whether its entries go to the bucket, and come from it.
  bool remote = false;
  // The SHA-256 of a Redis password that opens this namespace and no other, or empty.
  std::string redis_password_digest;
};

enum class Right { kRead, kWrite, kDelete };

// The access rules. With none, each caller has a private namespace, and root and the daemon's own
// user are admins.
struct Policy {
  Principals admins;
  std::map<std::string, SharedNamespace> namespaces;
  std::map<std::string, std::string> token_digests;  // SHA-256, by the token's name.

  bool IsAdmin(const Caller& caller) const;

  // The namespace that the caller uses when it names none.
  std::string HomeOf(const Caller& caller) const;

  bool Allows(const Caller& caller, Right right, const std::string& space) const;
  absl::Status Check(const Caller& caller, Right right, const std::string& space) const;

  // Each takes the same time wherever a wrong secret differs from the right one. Stock PyTorch
  // copies its Redis password into what it stores, so a password never serves as a token.
  std::optional<Caller> CallerWithToken(std::string_view token) const;
  std::optional<Caller> CallerWithRedisPassword(std::string_view password) const;
  bool HasRedisPasswords() const;

  // The rules that are allowed, but most likely a mistake.
  std::vector<std::string> Warnings() const;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACCESS_H_
