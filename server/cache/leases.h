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
#include "server/cache/activity/counters.h"
#include "server/cache/limits/admission.h"
#include "server/cache/replication/replicator.h"

namespace kerncache::cache {

// Receives the events of one request for a lease.
class LeaseListener {
 public:
  virtual ~LeaseListener() = default;

  // Both are called with a lock held, so they must neither block nor call back. OnEnd comes last,
  // after READY or DECLINED, or once the holder's value is stored.
  virtual void OnEvent(const v1::LeaseEvent& event) = 0;
  virtual void OnEnd() = 0;

  // Takes the place of both for a resumable party, when the daemon stops.
  virtual void OnInterrupt() { OnEnd(); }
};

// Thread-safe. No thread waits here.
class Leases {
 public:
  // A user, and that user's name for a process.
  using Process = std::pair<std::string, std::string>;

  struct Party {
    Process process;
    absl::Time since;     // For people.
    absl::Time deadline;  // Of the wait or the hold, by the steady clock.
    LeaseListener* listener;
    bool resumable = false;
  };

  struct Lease {
    v1::Key key;
    std::optional<Party> holder;  // None while the tier has not granted it, or during the grace.
    std::string holding_node;
    bool is_fetching = false;  // Whether the tier is slow to deliver the value.
    std::list<Party> waiters;
    Replicator* replicator = nullptr;
    bool claimed = false;  // Whether this node may grant it.
    // Until then it is kept for the holder from before a restart.
    std::optional<absl::Time> grace_end;

    // Whom the waiters wait for, for people.
    std::string HolderName() const;
  };

  // A registration as holder or waiter. Destroying it releases the lease or ends the wait, and the
  // listener is not called again.
  class Ticket {
   public:
    Ticket(Leases* leases, std::string id, LeaseListener* listener, Admission::Permit permit)
        : leases_(leases), id_(std::move(id)), listener_(listener), permit_(std::move(permit)) {}
    Ticket(const Ticket&) = delete;
    ~Ticket() { leases_->Leave(id_, listener_); }

   private:
    Leases* const leases_;
    const std::string id_;
    LeaseListener* const listener_;
    const Admission::Permit permit_;
  };

  using Clock = std::function<absl::Time()>;

  static constexpr absl::Duration kDefaultMaxHold = absl::Hours(1);

  Leases(Counters* counters, Clock wall_clock, Clock steady_clock)
      : counters_(counters),
        wall_clock_(std::move(wall_clock)),
        steady_clock_(std::move(steady_clock)) {}

  // May call the listener before returning. `is_stored` is asked under the lock, so that no put can
  // slip between it and the wait. With a replicator, other nodes are asked too.
  std::unique_ptr<Ticket> Join(const v1::Key& key, const std::string& user,
                               const v1::LeaseRequest& request, LeaseListener* listener,
                               Admission::Permit permit, Replicator* replicator,
                               absl::FunctionRef<bool()> is_stored);

  // After this long, a holder that is alive but stuck loses its lease. Applies to later grants.
  void SetMaxHold(absl::Duration hold);

  // Call after each put.
  void Fulfil(const v1::Key& key);

  // Call about once a second. Ends the waits and holds that have run out, and repeats the others'
  // states.
  void Tick();

  // Ends every hold and wait, and declines all later requests.
  void Close();

  std::vector<Lease> List() const;

 private:
  using Table = std::map<std::string, Lease>;

  void Leave(const std::string& id, const LeaseListener* listener);
  void OnDecision(const std::string& id, const RemoteLeases::Decision& decision);

  void Claim(Table::iterator lease, bool resumes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Resume(Table::iterator lease, Party holder, absl::Duration held_for)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Grant(Lease& lease, Party party, absl::Duration held_for) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void GrantToNextWaiter(Table::iterator lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void EndWithValue(Table::iterator lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Erase(Table::iterator lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  // The holder, and every process that it waits for, directly or not. If one of them waited for
  // this lease, that would be a deadlock.
  std::set<Process> BlockersOf(const Lease& lease) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Counters* const counters_;
  const Clock wall_clock_;
  const Clock steady_clock_;

  mutable absl::Mutex mu_;
  Table leases_ ABSL_GUARDED_BY(mu_);
  absl::Duration max_hold_ ABSL_GUARDED_BY(mu_) = kDefaultMaxHold;
  bool closed_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_LEASES_H_
