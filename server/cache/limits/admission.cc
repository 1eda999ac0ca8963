#include "server/cache/limits/admission.h"

#include <algorithm>

#include "common/files.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::cache {
namespace {

absl::Status OutOfMemory() {
  return absl::ResourceExhaustedError(
      "this user's connections, calls and unread replies take up their share of the daemon's "
      "memory (memory_size)");
}

}  // namespace

uint64_t BuffersFor(uint64_t value_size) {
  return value_size <= kSmallMessageSize ? 0 : 4 * std::min(value_size, kChunkSize);
}

absl::Status AwaitBuffers(Charge& charge, uint64_t size, absl::FunctionRef<bool()> cancelled) {
  if (size == charge.size()) return absl::OkStatus();
  const absl::Time deadline = SteadyNow() + absl::Minutes(1);
  auto give_up = [&] { return cancelled() || SteadyNow() > deadline; };
  return charge.Resize(size, kBufferLimit, give_up) ? absl::OkStatus() : OutOfMemory();
}

absl::Status Admission::Permit::ChargeMemory(uint64_t bytes) {
  return memory_.TryResize(memory_.size() + bytes, kOpenLimit) ? absl::OkStatus() : OutOfMemory();
}

Admission::Admission(uint64_t memory)
    : memory_(memory),
      transfers_(std::clamp(UsableCores(), 2, 16)),
      scans_(std::clamp(UsableCores() / 4, 1, 2)) {}

absl::StatusOr<Admission::Permit> Admission::Admit(const Caller& caller, Resource resource) {
  const int index = static_cast<int>(resource);
  Permit permit;
  {
    const absl::MutexLock lock(&mu_);
    Account& account = accounts_[caller.name];
    if (account.held[index] >= limits_[index]) {
      return absl::ResourceExhaustedError(
          fmt::format("{0} already has {1} {2} open, which is the limit (limits.{2})",
                      Printable(caller.name), limits_[index], kLimitNames[index]));
    }
    ++account.held[index];
    permit.account_ = &account;
    permit.held_.reset(&account.held[index]);
  }
  permit.memory_ = memory_.Open(caller.name);
  KC_RETURN_IF_ERROR(permit.ChargeMemory(kResourceMemory[index]));
  return permit;
}

void Admission::SetLimits(const Limits& limits) {
  const absl::MutexLock lock(&mu_);
  limits_ = limits;
}

std::vector<Admission::Client> Admission::clients() const {
  const absl::MutexLock lock(&mu_);
  std::vector<Client> clients;
  for (const auto& [name, account] : accounts_) {
    if (name == Caller::Daemon().name) continue;
    const uint64_t active = account.held[static_cast<int>(Resource::kConnection)] +
                            account.held[static_cast<int>(Resource::kCall)];
    clients.push_back({name, account.requests, active});
  }
  return clients;
}

}  // namespace kerncache::cache
