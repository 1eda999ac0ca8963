// A call to a network file system that hangs can be neither interrupted nor given a timeout. So
// each runs on a thread of its own, which the caller may leave behind.

#ifndef KERNCACHE_SERVER_REMOTE_DIRECTORY_TIMED_CALLS_H_
#define KERNCACHE_SERVER_REMOTE_DIRECTORY_TIMED_CALLS_H_

#include <atomic>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace kerncache::remote {

// Thread-safe.
class TimedCalls {
 public:
  // Long work calls this after each step, from any thread. It returns false once the caller has
  // left, and the work should then end.
  using Heartbeat = std::function<bool()>;

  explicit TimedCalls(absl::Duration timeout) : timeout_(timeout) {}

  // Returns the Status or StatusOr of `work`, which takes a Heartbeat or nothing. If that neither
  // ends nor beats for the timeout, returns DEADLINE_EXCEEDED while it goes on. So `work` must own
  // all that it uses.
  template <typename Work>
  auto Run(Work work) {
    if constexpr (std::is_invocable_v<Work&>) {
      return Run([work = std::move(work)](const Heartbeat&) mutable { return work(); });
    } else {
      using Result = std::invoke_result_t<Work&, const Heartbeat&>;
      const auto result = std::make_shared<Result>();
      const absl::Status ran =
          RunOnThread([result, work = std::move(work)](const Heartbeat& beat) mutable {
            *result = work(beat);
          });
      return ran.ok() ? std::move(*result) : Result(ran);
    }
  }

  // DEADLINE_EXCEEDED while any call that was left behind has yet to return.
  absl::Status CheckNoneHangs() const;

  // Leaves every call behind, now and from now on.
  void Cancel() { cancelled_ = true; }

 private:
  absl::Status RunOnThread(std::function<void(const Heartbeat&)> work);
  absl::Status TimeoutError() const;

  const absl::Duration timeout_;
  const std::shared_ptr<std::atomic<int>> left_behind_ = std::make_shared<std::atomic<int>>(0);
  std::atomic<bool> cancelled_ = false;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_DIRECTORY_TIMED_CALLS_H_
