#include "server/cache/leases.h"

#include "fmt/core.h"
#include "server/store/encoding.h"

namespace kerncache::cache {
namespace {

using State = v1::LeaseEvent::State;

constexpr char kWouldNeverEnd[] = "the holder is this process, or is waiting for it";
constexpr char kStopping[] = "the daemon is stopping";

void Tell(const Leases::Party& party, State state, std::string detail = "") {
  v1::LeaseEvent event;
  event.set_state(state);
  event.set_detail(std::move(detail));
  party.listener->OnEvent(event);
  if (state == v1::LeaseEvent::READY || state == v1::LeaseEvent::DECLINED) party.listener->OnEnd();
}

void TellToWait(const Leases::Lease& lease, const Leases::Party& waiter) {
  const std::optional<Leases::Party>& holder = lease.holder;
  Tell(waiter, v1::LeaseEvent::WAITING,
       holder ? fmt::format("{} ({})", holder->process.second, holder->process.first)
              : fmt::format("node {}", lease.holding_node));
}

// Whether it is known yet whom the waiters wait for.
bool IsSettled(const Leases::Lease& lease) { return lease.holder || !lease.holding_node.empty(); }

void DeclineWaiters(Leases::Lease& lease, const char* reason,
                    absl::FunctionRef<bool(const Leases::Party&)> matches) {
  lease.waiters.remove_if([&](const Leases::Party& waiter) {
    if (!matches(waiter)) return false;
    Tell(waiter, v1::LeaseEvent::DECLINED, reason);
    return true;
  });
}

}  // namespace

std::unique_ptr<Leases::Ticket> Leases::Join(const v1::Key& key, Party party, Admission::Pass pass,
                                             Tier* tier, absl::FunctionRef<bool()> is_stored) {
  const std::string id = store::EncodeKey(key);
  auto ticket = std::make_unique<Ticket>(this, id, party.listener, std::move(pass));
  const absl::MutexLock lock(&mu_);
  const auto existing = leases_.find(id);
  if (is_stored()) {
    Tell(party, v1::LeaseEvent::READY);
  } else if (closed_) {
    Tell(party, v1::LeaseEvent::DECLINED, kStopping);
  } else if (existing == leases_.end()) {
    const auto lease =
        leases_.emplace(id, Lease{.key = key, .waiters = {std::move(party)}, .tier = tier}).first;
    if (tier == nullptr) {
      PassOn(lease);
    } else {
      tier->Acquire(key, [this, id](const Tier::Claim& claim) { OnClaim(id, claim); });
    }
  } else if (Lease& lease = existing->second; AheadOf(lease).contains(party.process)) {
    Tell(party, v1::LeaseEvent::DECLINED, kWouldNeverEnd);
  } else {
    counters_->For(key).Add(Counter::kLeaseWaits);
    lease.waiters.push_back(std::move(party));
    if (IsSettled(lease)) TellToWait(lease, lease.waiters.back());
  }
  return ticket;
}

void Leases::OnClaim(const std::string& id, const Tier::Claim& claim) {
  const absl::MutexLock lock(&mu_);
  const auto found = leases_.find(id);
  if (found == leases_.end() || found->second.holder) return;
  Lease& lease = found->second;
  if (claim.granted) return PassOn(found);
  if (!IsSettled(lease)) counters_->For(lease.key).Add(Counter::kLeaseWaits);
  lease.holding_node = claim.holder;
  for (const Party& waiter : lease.waiters) TellToWait(lease, waiter);
}

void Leases::Leave(const std::string& id, const LeaseListener* listener) {
  const absl::MutexLock lock(&mu_);
  const auto found = leases_.find(id);
  if (found == leases_.end()) return;
  Lease& lease = found->second;
  if (lease.holder && lease.holder->listener == listener) return PassOn(found);
  lease.waiters.remove_if([&](const Party& waiter) { return waiter.listener == listener; });
  if (!lease.holder && lease.waiters.empty()) Erase(found);
}

void Leases::Fulfil(const v1::Key& key) {
  const absl::MutexLock lock(&mu_);
  const auto found = leases_.find(store::EncodeKey(key));
  if (found != leases_.end()) EndWithValue(found);
}

void Leases::Tick() {
  const absl::Time now = clock_();
  const absl::MutexLock lock(&mu_);
  for (auto next = leases_.begin(); next != leases_.end();) {
    const auto current = next++;
    Lease& lease = current->second;
    DeclineWaiters(lease, "the wait ran out",
                   [&](const Party& waiter) { return IsSettled(lease) && waiter.deadline <= now; });
    for (const Party& waiter : lease.waiters) TellToWait(lease, waiter);
    if (lease.holder) {
      Tell(*lease.holder, v1::LeaseEvent::GRANTED);
    } else if (lease.waiters.empty()) {
      Erase(current);
    }
  }
}

void Leases::Close() {
  const absl::MutexLock lock(&mu_);
  closed_ = true;
  while (!leases_.empty()) {
    Lease& lease = leases_.begin()->second;
    DeclineWaiters(lease, kStopping, [](const Party&) { return true; });
    if (lease.holder) lease.holder->listener->OnEnd();
    Erase(leases_.begin());
  }
}

std::vector<Leases::Lease> Leases::List() const {
  const absl::MutexLock lock(&mu_);
  std::vector<Lease> leases;
  for (const auto& [id, lease] : leases_) leases.push_back(lease);
  return leases;
}

void Leases::PassOn(Table::iterator found) {
  Lease& lease = found->second;
  if (lease.waiters.empty()) return Erase(found);
  lease.holder = std::move(lease.waiters.front());
  lease.holder->since = clock_();
  lease.waiters.pop_front();
  counters_->For(lease.key).Add(Counter::kLeaseGrants);
  Tell(*lease.holder, v1::LeaseEvent::GRANTED);

  const std::set<Process> ahead = AheadOf(lease);
  DeclineWaiters(lease, kWouldNeverEnd,
                 [&](const Party& waiter) { return ahead.contains(waiter.process); });
}

void Leases::EndWithValue(Table::iterator found) {
  const Lease& lease = found->second;
  counters_->For(lease.key).Add(Counter::kCompilesAvoided, lease.waiters.size());
  for (const Party& waiter : lease.waiters) Tell(waiter, v1::LeaseEvent::READY);
  if (lease.holder) lease.holder->listener->OnEnd();
  Erase(found);
}

void Leases::Erase(Table::iterator lease) {
  if (lease->second.tier != nullptr) lease->second.tier->Release(lease->second.key);
  leases_.erase(lease);
}

std::set<Leases::Process> Leases::AheadOf(const Lease& lease) const {
  if (!lease.holder) return {};
  std::multimap<Process, const Process*> waits_for;
  for (const auto& [id, other] : leases_) {
    if (!other.holder) continue;
    for (const Party& waiter : other.waiters) {
      waits_for.emplace(waiter.process, &other.holder->process);
    }
  }
  std::set<Process> ahead;
  for (std::vector<const Process*> todo = {&lease.holder->process}; !todo.empty();) {
    const Process& process = *todo.back();
    todo.pop_back();
    if (!ahead.insert(process).second) continue;
    const auto [first, last] = waits_for.equal_range(process);
    for (auto edge = first; edge != last; ++edge) todo.push_back(edge->second);
  }
  return ahead;
}

}  // namespace kerncache::cache
