// Divides a resource that cannot be revoked, such as memory or descriptors, fairly among users.
//
// A user may hold only so much relative to what is still free. One alone gets a large part, each
// further one a large part of the rest, and so there is always some left for the next.

#ifndef KERNCACHE_SERVER_CACHE_LIMITS_FAIR_SHARES_H_
#define KERNCACHE_SERVER_CACHE_LIMITS_FAIR_SHARES_H_

#include <cstdint>
#include <list>
#include <string>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace kerncache::cache {

// Thread-safe. Must outlive its charges.
class FairShares {
 private:
  struct Account {
    uint64_t held = 0;
    std::list<absl::CondVar*> queue;
  };

 public:
  // An account may hold up to `ratio` times what would remain free, or up to `floor`, or a single
  // charge of any size that fits.
  struct Limit {
    double ratio;
    uint64_t floor = 0;
  };

  // An amount that is charged to an account, and released when destroyed. Not thread-safe.
  class Charge {
   public:
    Charge() = default;  // Of no account: it can only be assigned to.
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept;
    ~Charge() { Shrink(0); }

    uint64_t size() const { return size_; }

    // Returns false, and stays as it is, if growing would pass the limit.
    bool TryResize(uint64_t size, Limit limit);

    // Waits behind the account's earlier waiters, until `give_up` returns true.
    bool Resize(uint64_t size, Limit limit, absl::FunctionRef<bool()> give_up);

    void Shrink(uint64_t size);
    bool AccountIsWithin(Limit limit) const;

   private:
    friend class FairShares;

    bool TryGrow(uint64_t size, Limit limit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(shares_->mu_);

    FairShares* shares_ = nullptr;
    Account* account_ = nullptr;
    uint64_t size_ = 0;
  };

  explicit FairShares(uint64_t total) : total_(total) {}

  // Returns a charge of nothing. An account lasts for ever, so there must be few names.
  Charge Open(const std::string& account);

  uint64_t total() const { return total_; }

 private:
  const uint64_t total_;
  absl::Mutex mu_;
  uint64_t held_ ABSL_GUARDED_BY(mu_) = 0;
  absl::node_hash_map<std::string, Account> accounts_ ABSL_GUARDED_BY(mu_);
};

using Charge = FairShares::Charge;

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_LIMITS_FAIR_SHARES_H_
