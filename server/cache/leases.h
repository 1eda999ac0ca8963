// Decides who makes a missing value, and keeps the others waiting for it.

#ifndef KERNCACHE_SERVER_CACHE_LEASES_H_
#define KERNCACHE_SERVER_CACHE_LEASES_H_

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/cache/admission.h"
#include "server/cache/counters.h"
#include "server/cache/tier.h"

namespace kerncache::cache {

// Hears what becomes of a request for a lease.
class LeaseListener {
 public:
  virtual ~LeaseListener() = default;

  // Both are called with a lock held, so they must neither block nor call back. OnEnd comes last,
  // after READY or DECLINED, or once the holder's value is stored.
  virtual void OnEvent(const v1::LeaseEvent& event) = 0;
  virtual void OnEnd() = 0;
};

// Thread-safe. No thread waits here.
class Leases {
 public:
  // A user, and that user's name for a process.
  using Process = std::pair<std::string, std::string>;

  struct Party {
    Process process;
    absl::Time since;
    absl::Time deadline;
    LeaseListener* listener;
  };

  struct Lease {
    v1::Key key;
    std::optional<Party> holder;  // None while the tier has not granted it.
    std::string holding_node;
    std::list<Party> waiters;
    Tier* tier = nullptr;
  };

  // A place as holder or waiter. Destroying it gives that up, and silences the listener.
  class Ticket {
   public:
    Ticket(Leases* leases, std::string id, LeaseListener* listener, Admission::Pass pass)
        : leases_(leases), id_(std::move(id)), listener_(listener), pass_(std::move(pass)) {}
    Ticket(const Ticket&) = delete;
    ~Ticket() { leases_->Leave(id_, listener_); }

   private:
    Leases* const leases_;
    const std::string id_;
    LeaseListener* const listener_;
    const Admission::Pass pass_;
  };

  Leases(Counters* counters, std::function<absl::Time()> clock)
      : counters_(counters), clock_(std::move(clock)) {}

  // May call the listener before returning. `is_stored` is asked under the
  // lock, so that no put can slip between it and the wait. With a tier, other nodes are asked too.
  std::unique_ptr<Ticket> Join(const v1::Key& key, Party party, Admission::Pass pass, Tier* tier,
                               absl::FunctionRef<bool()> is_stored);

  // Call after each put.
  void Fulfil(const v1::Key& key);

  // Call about once a second. Ends the waits that have run out, and repeats the others' states.
  void Tick();

  // Sends everyone on their way, now and from now on.
  void Close();

  std::vector<Lease> List() const;

 private:
  using Table = std::map<std::string, Lease>;

  void Leave(const std::string& id, const LeaseListener* listener);
  void OnClaim(const std::string& id, const Tier::Claim& claim);

  void PassOn(Table::iterator lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void EndWithValue(Table::iterator lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Erase(Table::iterator lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  // The holder, and all whom it waits for, however indirectly. None of them may wait for it.
  std::set<Process> AheadOf(const Lease& lease) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Counters* const counters_;
  const std::function<absl::Time()> clock_;

  mutable absl::Mutex mu_;
  Table leases_ ABSL_GUARDED_BY(mu_);
  bool closed_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_LEASES_H_
