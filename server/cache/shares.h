// Divides something scarce among users who cannot be made to give it back.
//
// A user may hold only so much relative to what is still free. One alone gets a large part, each
// further one a large part of the rest, and so there is always some left for the next.

#ifndef KERNCACHE_SERVER_CACHE_SHARES_H_
#define KERNCACHE_SERVER_CACHE_SHARES_H_

#include <cstdint>
#include <list>
#include <string>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace kerncache::cache {

// Thread-safe. Must outlive its charges.
class Shares {
 private:
  struct Account {
    uint64_t held = 0;
    std::list<absl::CondVar*> queue;
  };

 public:
  // An account may hold `ratio` times what is then free, or else `floor`, or one thing that fits.
  struct Limit {
    double ratio;
    uint64_t floor = 0;
  };

  // What one thing holds of an account, given back when destroyed. Not thread-safe.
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
    friend class Shares;

    bool TryGrow(uint64_t size, Limit limit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(shares_->mu_);

    Shares* shares_ = nullptr;
    Account* account_ = nullptr;
    uint64_t size_ = 0;
  };

  explicit Shares(uint64_t total) : total_(total) {}

  // Returns a charge of nothing. An account lasts for ever, so there must be few names.
  Charge Open(const std::string& account);

  uint64_t total() const { return total_; }

 private:
  const uint64_t total_;
  absl::Mutex mu_;
  uint64_t held_ ABSL_GUARDED_BY(mu_) = 0;
  absl::node_hash_map<std::string, Account> accounts_ ABSL_GUARDED_BY(mu_);
};

using Charge = Shares::Charge;

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_SHARES_H_
