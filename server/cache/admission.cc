#include "server/cache/admission.h"

#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cache {

absl::StatusOr<Admission::Pass> Admission::Admit(const Caller& caller, Resource resource) {
  const int index = static_cast<int>(resource);
  const absl::MutexLock lock(&mu_);
  Account& account = accounts_[caller.name];
  if (account.held[index] >= limits_[index]) {
    return absl::ResourceExhaustedError(
        fmt::format("{0} already has {1} {2} open, which is the limit (limits.{2})",
                    Printable(caller.name), limits_[index], kLimitNames[index]));
  }
  ++account.held[index];
  Pass pass;
  pass.account_ = &account;
  pass.held_.reset(&account.held[index]);
  return pass;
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
