#include "server/cache/claims.h"

#include <unistd.h>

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
constexpr absl::Duration kSoon = absl::Milliseconds(50);

// Most compiles are short, and the long ones have many nodes polling.
absl::Duration PollDelay(int polls) {
  return Jitter(std::min(kSoon * (1 + polls), absl::Seconds(2)));
}

}  // namespace

Claims::Claims(Tier* tier, const std::string& data_directory, Hooks hooks)
    : tier_(*tier),
      hooks_(std::move(hooks)),
      node_(HostName()),
      signature_(fmt::format("{}\n{:.16} ", node_, Sha256Hex(data_directory))),
      start_(SteadyNow()) {
  workers_.emplace(kClaimThreads, std::bind_front(&Claims::Step, this));
}

Claims::~Claims() {
  workers_.reset();
  const absl::MutexLock lock(&mu_);
  for (auto& [id, state] : states_) {
    const v1::Key key = store::DecodeKey(id);
    const Wish& wish = wishes_.contains(id) ? wishes_[id] : state.wish;
    if (!wish.report && !hooks_.is_uploading(key)) Erase(key, state);
  }
}

void Claims::Acquire(const v1::Key& key, bool resumes, Report report) {
  const absl::MutexLock lock(&mu_);
  wishes_[store::EncodeKey(key)] = {std::move(report), resumes};
  workers_->Wake(store::EncodeKey(key));
}

void Claims::Release(const v1::Key& key) { Acquire(key, false, nullptr); }

Workers::Next Claims::Step(const std::string& id) {
  State* state = nullptr;
  {
    const absl::MutexLock lock(&mu_);
    state = &states_[id];
    if (auto wish = wishes_.extract(id)) {
      state->wish = std::move(wish.mapped());
      state->granted = false;
    }
  }
  const v1::Key key = store::DecodeKey(id);
  const Workers::Next next =
      state->wish.report && !state->granted ? Pursue(key, *state) : Keep(key, *state);
  if (!next) {
    const absl::MutexLock lock(&mu_);
    states_.erase(id);
  }
  return next;
}

Workers::Next Claims::Pursue(const v1::Key& key, State& state) {
  std::optional<std::string> holder;
  if (state.version.empty()) holder = TryToTake(key, state).value_or(std::nullopt);
  // The value may have come since the caller missed it. If so, the fetch ends the local lease.
  if (!holder && !hooks_.fetch(key)) holder = node_;
  {
    const absl::MutexLock lock(&mu_);
    if (wishes_.contains(store::EncodeKey(key))) return kSoon;
  }
  state.granted = !holder;
  state.wish.report({state.granted, holder.value_or("")});
  const Workers::Next renewal = Keep(key, state);
  return state.granted ? renewal : PollDelay(state.polls++);
}

absl::StatusOr<std::optional<std::string>> Claims::TryToTake(const v1::Key& key, State& state) {
  KC_ASSIGN_OR_RETURN(const std::optional<Tier::Claim> claim, tier_.ReadClaim(key));
  if (claim && claim->age <= tier_.traits().lease_time) {
    const bool is_left_over = claim->text.starts_with(signature_) &&
                              (state.wish.resumes || SteadyNow() - start_ >= kResumeTime);
    if (!is_left_over) {
      return Printable(claim->text.substr(0, std::min<size_t>(claim->text.find('\n'), 256)));
    }
  }
  // A lease that we waited for has most likely ended with its value. Then nobody needs to take it.
  if (state.polls > 0) {
    const bool finished = hooks_.fetch(key);
    const absl::MutexLock lock(&mu_);
    if (!finished || wishes_.contains(store::EncodeKey(key))) return node_;
  }
  const absl::StatusOr<bool> taken = Write(key, claim ? claim->version : "", state);
  // In a collision, one of the other nodes has most likely won.
  if (absl::IsAborted(taken.status()) && ++state.collisions < kMaxCollisions) return "unknown";
  KC_RETURN_IF_ERROR(taken.status());
  return *taken ? std::nullopt : std::optional<std::string>("unknown");
}

Workers::Next Claims::Keep(const v1::Key& key, State& state) {
  if (state.version.empty()) return std::nullopt;
  if (!state.wish.report && !hooks_.is_uploading(key)) {
    Erase(key, state);
    return std::nullopt;
  }
  const absl::Duration renew_every = tier_.traits().lease_time / 4;
  if (SteadyNow() - state.renewed >= renew_every) {
    if (!Write(key, state.version, state).value_or(true)) state.version.clear();
  }
  return state.wish.report || !tier_.health().failure.ok() ? renew_every / 2 : kSoon;
}

// Returns false if the claim has another version.
absl::StatusOr<bool> Claims::Write(const v1::Key& key, const std::string& version, State& state) {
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

void Claims::Erase(const v1::Key& key, State& state) {
  // Not every store honours the condition, so a claim that may have been taken over is left alone.
  if (state.version.empty() || SteadyNow() - state.renewed > tier_.traits().lease_time) return;
  tier_.EraseClaim(key, std::exchange(state.version, ""));
}

}  // namespace kerncache::cache
