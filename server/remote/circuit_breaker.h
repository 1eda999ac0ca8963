#ifndef KERNCACHE_SERVER_REMOTE_CIRCUIT_BREAKER_H_
#define KERNCACHE_SERVER_REMOTE_CIRCUIT_BREAKER_H_

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace kerncache::remote {

// Knows whether a store is out of use, so that calls can fail at once instead of each waiting for
// it. It probes the store in the background: at the start, on request, and while the store fails.
// Thread-safe.
class CircuitBreaker {
 public:
  // `subject` names the store in messages.
  explicit CircuitBreaker(std::string subject) : subject_(std::move(subject)) {}

  // Both functions run on one thread until Stop. `when_healthy` runs every few seconds.
  void Start(std::function<absl::Status()> probe, std::function<void()> when_healthy = nullptr);

  // Waits for a probe that is under way. Failures from now on are ignored.
  void Stop();

  // Returns false at once after Stop has been called.
  bool Sleep(absl::Duration pause) const { return !stopped_.WaitForNotificationWithTimeout(pause); }

  // For a failure that every call would meet.
  void Trip(const absl::Status& cause) { Record(cause); }

  // For one that may concern only a single call.
  void RequestProbe() { needs_probe_ = true; }

  // Ignores failures from now on, since they come of cancelled calls.
  void Mute() { is_muted_ = true; }

  // UNAVAILABLE or OK.
  absl::Status failure() const;

  // Returns whether a probe has succeeded, and nothing has failed since.
  bool AwaitHealthy(absl::Duration timeout) const;

  // Waits for the first probe to end, and returns failure().
  absl::Status AwaitFirstProbe() const;

 private:
  void Record(const absl::Status& outcome);

  const std::string subject_;
  std::atomic<bool> needs_probe_ = true;
  std::atomic<bool> is_muted_ = false;
  mutable absl::Mutex mu_;
  absl::Status failure_ ABSL_GUARDED_BY(mu_);
  bool is_healthy_ ABSL_GUARDED_BY(mu_) = false;
  absl::Notification probed_;
  absl::Notification stopped_;
  std::thread prober_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_CIRCUIT_BREAKER_H_
