#include "server/remote/claims.h"

#include <unistd.h>

#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"
#include "server/remote/object.h"
#include "server/store/encoding.h"

namespace kerncache::remote {
namespace {

constexpr int kThreads = 8;
constexpr absl::Duration kSoon = absl::Milliseconds(50);

// Most compiles are short, and the long ones have many nodes polling.
absl::Duration PollDelay(int polls) {
  return Jitter(std::min(kSoon * (1 + polls), absl::Seconds(2)));
}

std::string NodeName() {
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  return host;
}

}  // namespace

Claims::Claims(Bucket* bucket, Hooks hooks)
    : bucket_(*bucket), hooks_(std::move(hooks)), node_(NodeName()) {
  workers_.emplace(kThreads, std::bind_front(&Claims::Step, this));
}

Claims::~Claims() {
  workers_.reset();
  const absl::MutexLock lock(&mu_);
  for (auto& [id, state] : states_) Erase(store::DecodeKey(id), state);
}

void Claims::Acquire(const v1::Key& key, Report report) {
  const absl::MutexLock lock(&mu_);
  wishes_[store::EncodeKey(key)] = std::move(report);
  workers_->Wake(store::EncodeKey(key));
}

void Claims::Release(const v1::Key& key) { Acquire(key, nullptr); }

Workers::Next Claims::Step(const std::string& id) {
  State* state = nullptr;
  {
    const absl::MutexLock lock(&mu_);
    state = &states_[id];
    if (auto wish = wishes_.extract(id)) {
      state->report = std::move(wish.mapped());
      state->granted = false;
    }
  }
  const v1::Key key = store::DecodeKey(id);
  const Workers::Next next =
      state->report && !state->granted ? Pursue(key, *state) : Keep(key, *state);
  if (!next) {
    const absl::MutexLock lock(&mu_);
    states_.erase(id);
  }
  return next;
}

Workers::Next Claims::Pursue(const v1::Key& key, State& state) {
  std::optional<std::string> holder;
  if (state.etag.empty() && !bucket_.ignores_conditions()) {
    holder = TryToTake(key, state).value_or(std::nullopt);
  }
  // The value may have come since the caller missed it. If so, the fetch ends the local lease.
  if (!holder && !hooks_.fetch(key)) holder = node_;
  {
    const absl::MutexLock lock(&mu_);
    if (wishes_.contains(store::EncodeKey(key))) return kSoon;
  }
  state.granted = !holder;
  state.report({state.granted, holder.value_or("")});
  const Workers::Next renewal = Keep(key, state);
  return state.granted ? renewal : PollDelay(state.polls++);
}

absl::StatusOr<std::optional<std::string>> Claims::TryToTake(const v1::Key& key, State& state) {
  KC_ASSIGN_OR_RETURN(const Response lease, bucket_.Send({"GET", ObjectOf(key)}));
  if (lease.ok() && lease.age <= bucket_.options().lease_time) {
    return Printable(lease.body.substr(0, std::min<size_t>(lease.body.find('\n'), 256)));
  }
  // A lease that we waited for has most likely ended with its value. Then nobody needs to take it.
  if (state.polls > 0) {
    const bool finished = hooks_.fetch(key);
    const absl::MutexLock lock(&mu_);
    if (!finished || wishes_.contains(store::EncodeKey(key))) return node_;
  }
  KC_ASSIGN_OR_RETURN(
      const bool taken,
      Write(key, lease.ok() ? "If-Match: " + lease.etag : "If-None-Match: *", state));
  return taken ? std::nullopt : std::optional<std::string>("unknown");
}

Workers::Next Claims::Keep(const v1::Key& key, State& state) {
  if (state.etag.empty()) return std::nullopt;
  if (!state.report && !hooks_.is_uploading(key)) {
    Erase(key, state);
    return std::nullopt;
  }
  const absl::Duration renew_every = bucket_.options().lease_time / 4;
  if (absl::Now() - state.renewed >= renew_every) {
    if (!Write(key, "If-Match: " + state.etag, state).value_or(true)) state.etag.clear();
  }
  return state.report || !bucket_.failure().ok() ? renew_every / 2 : kSoon;
}

// Returns false if the condition does not hold.
absl::StatusOr<bool> Claims::Write(const v1::Key& key, const std::string& condition, State& state) {
  // The time makes every version's ETag different.
  const std::string body =
      fmt::format("{}\n{} {}\n", node_, getpid(), absl::ToUnixNanos(absl::Now()));
  KC_ASSIGN_OR_RETURN(const Response response,
                      bucket_.Send({"PUT", ObjectOf(key), {}, {condition}, body}));
  if (response.status == 412 || response.status == 409 || response.status == 404) return false;
  if (!response.ok()) return absl::FailedPreconditionError("the store refuses the lease");
  state.etag = response.etag;
  state.renewed = absl::Now();
  return true;
}

void Claims::Erase(const v1::Key& key, State& state) {
  // Not every store honours the condition, so a lease that may have been taken over is left alone.
  if (state.etag.empty() || absl::Now() - state.renewed > bucket_.options().lease_time) return;
  bucket_.Send({"DELETE", ObjectOf(key), {}, {"If-Match: " + std::exchange(state.etag, "")}})
      .IgnoreError();
}

std::string Claims::ObjectOf(const v1::Key& key) const {
  return bucket_.options().prefix + LeaseObject(key);
}

}  // namespace kerncache::remote
