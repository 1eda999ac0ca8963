#include "server/remote/circuit_breaker.h"

#include "common/log.h"
#include "common/status.h"
#include "common/time.h"

namespace kerncache::remote {

void CircuitBreaker::Start(std::function<absl::Status()> probe,
                           std::function<void()> when_healthy) {
  constexpr absl::Duration kProbeEvery = absl::Seconds(2);
  prober_ = std::thread([=, this] {
    do {
      if (needs_probe_.exchange(false) || !failure().ok()) Record(probe());
      if (!probed_.HasBeenNotified()) probed_.Notify();
      if (when_healthy && failure().ok()) when_healthy();
    } while (Sleep(Jitter(kProbeEvery)));
  });
}

void CircuitBreaker::Stop() {
  Mute();
  stopped_.Notify();
  prober_.join();
}

absl::Status CircuitBreaker::failure() const {
  const absl::MutexLock lock(&mu_);
  return failure_;
}

bool CircuitBreaker::AwaitHealthy(absl::Duration timeout) const {
  const absl::MutexLock lock(&mu_);
  return mu_.AwaitWithTimeout(absl::Condition(&is_healthy_), timeout);
}

absl::Status CircuitBreaker::AwaitFirstProbe() const {
  probed_.WaitForNotification();
  return failure();
}

void CircuitBreaker::Record(const absl::Status& outcome) {
  if (is_muted_) return;
  absl::Status failure;
  if (!outcome.ok()) {
    failure =
        absl::UnavailableError(fmt::format("{} is out of use: {}", subject_, Message(outcome)));
  }
  const absl::MutexLock lock(&mu_);
  if (failure_.ok() && !failure.ok()) Log(LogLevel::kWarning, "{}", Message(failure));
  if (!failure_.ok() && failure.ok()) Log(LogLevel::kInfo, "{} is in use again", subject_);
  is_healthy_ = failure.ok();
  failure_ = std::move(failure);
}

}  // namespace kerncache::remote
