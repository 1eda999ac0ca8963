#include "server/cache/leases.h"

#include "common/time.h"
#include "fmt/core.h"
#include "server/store/encoding.h"

namespace kerncache::cache {
namespace {

using State = v1::LeaseEvent::State;

constexpr absl::Duration kDefaultWait = absl::Minutes(5);
constexpr char kWouldDeadlock[] = "the holder is this process, or is waiting for it";
constexpr char kStopping[] = "the daemon is stopping";

void Notify(const Leases::Party& party, State state, std::string detail = "") {
  v1::LeaseEvent event;
  event.set_state(state);
  event.set_detail(std::move(detail));
  party.listener->OnEvent(event);
  if (state == v1::LeaseEvent::READY || state == v1::LeaseEvent::DECLINED) party.listener->OnEnd();
}

// Whether it is known yet whom the waiters wait for.
bool IsHolderKnown(const Leases::Lease& lease) {
  return lease.holder || lease.grace_end || !lease.holding_node.empty();
}

// While the tier has yet to answer, the event names nobody, and only shows that the daemon lives.
void NotifyWaiting(const Leases::Lease& lease, const Leases::Party& waiter) {
  Notify(waiter, v1::LeaseEvent::WAITING, IsHolderKnown(lease) ? lease.HolderName() : "");
}

void NotifyOfStop(const Leases::Party& waiter) {
  if (waiter.resumable) return waiter.listener->OnInterrupt();
  Notify(waiter, v1::LeaseEvent::DECLINED, kStopping);
}

void DeclineWaiters(Leases::Lease& lease, const char* reason,
                    absl::FunctionRef<bool(const Leases::Party&)> matches) {
  lease.waiters.remove_if([&](const Leases::Party& waiter) {
    if (!matches(waiter)) return false;
    Notify(waiter, v1::LeaseEvent::DECLINED, reason);
    return true;
  });
}

}  // namespace

std::string Leases::Lease::HolderName() const {
  if (holder) return fmt::format("{} ({})", holder->process.second, holder->process.first);
  if (!holding_node.empty()) return "node " + holding_node;
  return grace_end ? "the holder from before the daemon's restart" : "the remote tier";
}

std::unique_ptr<Leases::Ticket> Leases::Join(const v1::Key& key, const std::string& user,
                                             const v1::LeaseRequest& request,
                                             LeaseListener* listener, Admission::Permit permit,
                                             Replicator* replicator,
                                             absl::FunctionRef<bool()> is_stored) {
  const std::string id = store::EncodeKey(key);
  auto ticket = std::make_unique<Ticket>(this, id, listener, std::move(permit));
  const absl::Time now = steady_clock_();
  Party party{{user, request.process()},
              wall_clock_(),
              now + (request.has_max_wait() ? FromProto(request.max_wait()) : kDefaultWait),
              listener,
              request.resumable()};
  const absl::MutexLock lock(&mu_);
  if (is_stored()) {
    Notify(party, v1::LeaseEvent::READY);
    return ticket;
  }
  if (closed_) {
    NotifyOfStop(party);
    return ticket;
  }

  const auto [found, is_new] = leases_.try_emplace(id, Lease{.key = key, .replicator = replicator});
  Lease& lease = found->second;
  if (request.has_held_for()) {
    Resume(found, std::move(party), FromProto(request.held_for()));
  } else if (BlockersOf(lease).contains(party.process)) {
    Notify(party, v1::LeaseEvent::DECLINED, kWouldDeadlock);
  } else {
    if (is_new && request.was_waiting()) lease.grace_end = now + kResumeTime;
    if (!is_new && !request.was_waiting()) counters_->For(key).Add(Counter::kLeaseWaits);
    lease.waiters.push_back(std::move(party));
    if (IsHolderKnown(lease)) NotifyWaiting(lease, lease.waiters.back());
    if (is_new) Claim(found, false);
  }
  return ticket;
}

void Leases::Claim(Table::iterator found, bool resumes) {
  Lease& lease = found->second;
  if (lease.replicator != nullptr) {
    return lease.replicator->Acquire(lease.key, resumes,
                                     std::bind_front(&Leases::OnDecision, this, found->first));
  }
  lease.claimed = true;
  if (!lease.holder && !lease.grace_end) GrantToNextWaiter(found);
}

// The value is being made whatever the other nodes say, so the holder does not wait for them.
void Leases::Resume(Table::iterator found, Party holder, absl::Duration held_for) {
  Lease& lease = found->second;
  if (lease.holder && lease.holder->process != holder.process) {
    return Notify(holder, v1::LeaseEvent::DECLINED, "the lease has passed to another process");
  }
  // Its old connection may be broken without the daemon knowing yet.
  if (lease.holder) lease.holder->listener->OnEnd();
  lease.grace_end.reset();
  Grant(lease, std::move(holder), held_for);
  Claim(found, true);
}

void Leases::OnDecision(const std::string& id, const RemoteLeases::Decision& decision) {
  const absl::MutexLock lock(&mu_);
  const auto found = leases_.find(id);
  if (found == leases_.end() || found->second.holder) return;
  Lease& lease = found->second;
  lease.claimed = decision.granted;
  if (decision.granted) {
    if (!lease.grace_end) GrantToNextWaiter(found);
    return;
  }
  lease.is_fetching = decision.holder.empty();
  if (lease.is_fetching) return;
  if (!IsHolderKnown(lease)) counters_->For(lease.key).Add(Counter::kLeaseWaits);
  lease.holding_node = decision.holder;
  for (const Party& waiter : lease.waiters) NotifyWaiting(lease, waiter);
}

void Leases::SetMaxHold(absl::Duration hold) {
  const absl::MutexLock lock(&mu_);
  max_hold_ = hold;
}

void Leases::Leave(const std::string& id, const LeaseListener* listener) {
  const absl::MutexLock lock(&mu_);
  const auto found = leases_.find(id);
  if (found == leases_.end()) return;
  Lease& lease = found->second;
  if (lease.holder && lease.holder->listener == listener) return GrantToNextWaiter(found);
  lease.waiters.remove_if([&](const Party& waiter) { return waiter.listener == listener; });
  if (!lease.holder && lease.waiters.empty()) Erase(found);
}

void Leases::Fulfil(const v1::Key& key) {
  const absl::MutexLock lock(&mu_);
  const auto found = leases_.find(store::EncodeKey(key));
  if (found != leases_.end()) EndWithValue(found);
}

void Leases::Tick() {
  const absl::Time now = steady_clock_();
  const absl::MutexLock lock(&mu_);
  for (auto next = leases_.begin(); next != leases_.end();) {
    const auto current = next++;
    Lease& lease = current->second;
    DeclineWaiters(lease, "the wait ran out", [&](const Party& waiter) {
      return (IsHolderKnown(lease) || lease.is_fetching) && waiter.deadline <= now;
    });
    for (const Party& waiter : lease.waiters) {
      const bool is_new = absl::AbsDuration(wall_clock_() - waiter.since) < absl::Seconds(1);
      if (IsHolderKnown(lease) || !is_new) NotifyWaiting(lease, waiter);
    }
    if (lease.grace_end && *lease.grace_end <= now) lease.grace_end.reset();
    if (lease.holder && lease.holder->deadline > now) {
      Notify(*lease.holder, v1::LeaseEvent::GRANTED);
    } else if (lease.holder) {
      lease.holder->listener->OnEnd();
      GrantToNextWaiter(current);
    } else if (lease.waiters.empty() || (lease.claimed && !lease.grace_end)) {
      GrantToNextWaiter(current);
    }
  }
}

void Leases::Close() {
  const absl::MutexLock lock(&mu_);
  closed_ = true;
  while (!leases_.empty()) {
    Lease& lease = leases_.begin()->second;
    for (const Party& waiter : lease.waiters) NotifyOfStop(waiter);
    if (lease.holder && lease.holder->resumable) {
      lease.holder->listener->OnInterrupt();
      lease.replicator = nullptr;  // The claim stays, so that other nodes go on waiting.
    } else if (lease.holder) {
      lease.holder->listener->OnEnd();
    }
    Erase(leases_.begin());
  }
}

std::vector<Leases::Lease> Leases::List() const {
  const absl::MutexLock lock(&mu_);
  std::vector<Lease> leases;
  for (const auto& [id, lease] : leases_) leases.push_back(lease);
  return leases;
}

void Leases::GrantToNextWaiter(Table::iterator found) {
  Lease& lease = found->second;
  if (lease.waiters.empty()) return Erase(found);
  Party next = std::move(lease.waiters.front());
  lease.waiters.pop_front();
  counters_->For(lease.key).Add(Counter::kLeaseGrants);
  Grant(lease, std::move(next), absl::ZeroDuration());
}

void Leases::Grant(Lease& lease, Party party, absl::Duration held_for) {
  party.since = wall_clock_() - held_for;
  party.deadline = steady_clock_() + max_hold_ - held_for;
  lease.holder = std::move(party);
  Notify(*lease.holder, v1::LeaseEvent::GRANTED);

  const std::set<Process> blockers = BlockersOf(lease);
  DeclineWaiters(lease, kWouldDeadlock,
                 [&](const Party& waiter) { return blockers.contains(waiter.process); });
  for (const Party& waiter : lease.waiters) NotifyWaiting(lease, waiter);
}

void Leases::EndWithValue(Table::iterator found) {
  const Lease& lease = found->second;
  counters_->For(lease.key).Add(Counter::kCompilesAvoided, lease.waiters.size());
  for (const Party& waiter : lease.waiters) Notify(waiter, v1::LeaseEvent::READY);
  if (lease.holder) lease.holder->listener->OnEnd();
  Erase(found);
}

void Leases::Erase(Table::iterator lease) {
  if (lease->second.replicator != nullptr) lease->second.replicator->Release(lease->second.key);
  leases_.erase(lease);
}

std::set<Leases::Process> Leases::BlockersOf(const Lease& lease) const {
  if (!lease.holder) return {};
  std::multimap<Process, const Process*> waits_for;
  for (const auto& [id, other] : leases_) {
    if (!other.holder) continue;
    for (const Party& waiter : other.waiters) {
      waits_for.emplace(waiter.process, &other.holder->process);
    }
  }
  std::set<Process> blockers;
  for (std::vector<const Process*> todo = {&lease.holder->process}; !todo.empty();) {
    const Process& process = *todo.back();
    todo.pop_back();
    if (!blockers.insert(process).second) continue;
    const auto [first, last] = waits_for.equal_range(process);
    for (auto edge = first; edge != last; ++edge) todo.push_back(edge->second);
  }
  return blockers;
}

}  // namespace kerncache::cache
