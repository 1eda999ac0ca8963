#include "server/cache/replication/remote_leases.h"

#include <unistd.h>

#include <algorithm>

#include "absl/time/clock.h"
#include "common/paths.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/store/encoding.h"

namespace kerncache::cache {
namespace {

constexpr int kClaimThreads = 8;
constexpr int kMaxCollisions = 10;
constexpr absl::Duration kShortDelay = absl::Milliseconds(50);

// Polls quickly at first, since most compiles are short, and then backs off, since many nodes wait
// for the long ones.
absl::Duration PollDelay(int polls) {
  return Jitter(std::min(kShortDelay * (1 + polls), absl::Seconds(2)));
}

}  // namespace

RemoteLeases::RemoteLeases(Tier* tier, const std::string& data_directory, Hooks hooks)
    : tier_(*tier),
      hooks_(std::move(hooks)),
      node_(HostName()),
      signature_(fmt::format("{}\n{:.16} ", node_, Sha256Hex(data_directory))),
      start_(SteadyNow()) {
  workers_.emplace(kClaimThreads, std::bind_front(&RemoteLeases::Step, this));
}

RemoteLeases::~RemoteLeases() {
  workers_.reset();
  const absl::MutexLock lock(&mu_);
  for (auto& [id, state] : states_) {
    const v1::Key key = store::DecodeKey(id);
    const Request& request = requests_.contains(id) ? requests_[id] : state.request;
    if (!request.report && !hooks_.is_uploading(key)) Erase(key, state);
  }
}

void RemoteLeases::Acquire(const v1::Key& key, bool resumes, Report report) {
  const absl::MutexLock lock(&mu_);
  requests_[store::EncodeKey(key)] = {std::move(report), resumes};
  workers_->Schedule(store::EncodeKey(key));
}

void RemoteLeases::Release(const v1::Key& key) { Acquire(key, false, nullptr); }

bool RemoteLeases::IsReleasing() const {
  const absl::MutexLock lock(&mu_);
  return std::ranges::any_of(requests_, [](auto& each) { return !each.second.report; }) ||
         std::ranges::any_of(states_, [](auto& each) { return !each.second.request.report; });
}

KeyedWorkerPool::Next RemoteLeases::Step(const std::string& id) {
  State* state = nullptr;
  {
    const absl::MutexLock lock(&mu_);
    state = &states_[id];
    if (auto request = requests_.extract(id)) {
      state->request = std::move(request.mapped());
      state->granted = false;
    }
  }
  const v1::Key key = store::DecodeKey(id);
  const KeyedWorkerPool::Next next = state->request.report && !state->granted
                                         ? TryAcquire(key, *state)
                                         : RenewOrRelease(key, *state);
  if (!next) {
    const absl::MutexLock lock(&mu_);
    states_.erase(id);
  }
  return next;
}

KeyedWorkerPool::Next RemoteLeases::TryAcquire(const v1::Key& key, State& state) {
  std::optional<std::string> holder;
  if (state.version.empty()) holder = TryToTake(key, state).value_or(std::nullopt);
  // The value may have come since the caller missed it. If so, the fetch ends the local lease.
  if (!holder && !hooks_.fetch(key)) holder = "";
  {
    const absl::MutexLock lock(&mu_);
    if (requests_.contains(store::EncodeKey(key))) return kShortDelay;
  }
  state.granted = !holder;
  if (holder && !holder->empty()) state.has_waited = true;
  state.request.report({state.granted, holder.value_or("")});
  const KeyedWorkerPool::Next renewal = RenewOrRelease(key, state);
  return state.granted ? renewal : PollDelay(state.polls++);
}

absl::StatusOr<std::optional<std::string>> RemoteLeases::TryToTake(const v1::Key& key,
                                                                   State& state) {
  // Most leases are free, and asking first would cost their makers one more round trip.
  if (state.polls == 0) {
    const absl::StatusOr<bool> taken = Write(key, "", state);
    if (!absl::IsAborted(taken.status())) KC_RETURN_IF_ERROR(taken.status());
    if (taken.value_or(false)) return std::nullopt;
    state.has_waited = taken.ok();
  }
  KC_ASSIGN_OR_RETURN(const std::optional<Tier::Claim> claim, tier_.ReadClaim(key));
  if (claim && claim->age <= tier_.traits().lease_time) {
    const bool is_left_over = claim->text.starts_with(signature_) &&
                              (state.request.resumes || SteadyNow() - start_ >= kResumeTime);
    const std::string node = claim->text.substr(0, std::min<size_t>(claim->text.find('\n'), 256));
    if (!is_left_over) return node.empty() ? "unknown" : Printable(node);
  }
  // A lease that we waited for has most likely ended with its value. Then nobody needs to take it.
  if (state.has_waited) {
    const bool finished = hooks_.fetch(key);
    const absl::MutexLock lock(&mu_);
    if (!finished || requests_.contains(store::EncodeKey(key))) return "";
  }
  const absl::StatusOr<bool> taken = Write(key, claim ? claim->version : "", state);
  // After conflicting writes, another node most likely has the claim.
  if (absl::IsAborted(taken.status()) && ++state.collisions < kMaxCollisions) return "unknown";
  KC_RETURN_IF_ERROR(taken.status());
  return *taken ? std::nullopt : std::optional<std::string>("unknown");
}

KeyedWorkerPool::Next RemoteLeases::RenewOrRelease(const v1::Key& key, State& state) {
  if (state.version.empty()) return std::nullopt;
  if (!state.request.report && !hooks_.is_uploading(key)) {
    Erase(key, state);
    return state.version.empty() ? std::nullopt : std::optional(absl::Seconds(1));
  }
  const absl::Duration renew_every = tier_.traits().lease_time / 4;
  if (SteadyNow() - state.renewed >= renew_every) {
    if (!Write(key, state.version, state).value_or(true)) state.version.clear();
  }
  return state.request.report ? renew_every / 2 : kShortDelay;
}

// Returns false if the claim has another version.
absl::StatusOr<bool> RemoteLeases::Write(const v1::Key& key, const std::string& version,
                                         State& state) {
  // A version may be a hash of the text, so no two texts are alike.
  const std::string text =
      fmt::format("{}{} {}\n", signature_, getpid(), absl::ToUnixNanos(absl::Now()));
  KC_ASSIGN_OR_RETURN(const std::optional<std::string> written,
                      tier_.WriteClaim(key, text, version));
  if (!written) return false;
  state.version = *written;
  state.renewed = SteadyNow();
  return true;
}

void RemoteLeases::Erase(const v1::Key& key, State& state) {
  // Not every store honours the condition, so a claim that may have been taken over is left alone.
  if (state.version.empty() || SteadyNow() - state.renewed > tier_.traits().lease_time ||
      !absl::IsUnavailable(tier_.EraseClaim(key, state.version))) {
    state.version.clear();
  }
}

}  // namespace kerncache::cache
