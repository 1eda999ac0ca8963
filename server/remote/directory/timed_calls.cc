#include "server/remote/directory/timed_calls.h"

#include <system_error>
#include <thread>

#include "absl/synchronization/notification.h"
#include "common/units.h"

namespace kerncache::remote {

absl::Status TimedCalls::RunOnThread(std::function<void(const Heartbeat&)> work) {
  struct Call {
    absl::Notification done;
    std::atomic<bool> has_beaten = false;
    // Set by whichever comes first: the end of the work, or the caller's leaving.
    std::atomic<bool> is_over = false;
  };
  if (cancelled_) return TimeoutError();
  const auto call = std::make_shared<Call>();
  try {
    std::thread([call, work = std::move(work), left_behind = left_behind_] {
      work([&call] {
        call->has_beaten = true;
        return !call->is_over;
      });
      if (call->is_over.exchange(true)) --*left_behind;
      call->done.Notify();
    }).detach();
  } catch (const std::system_error& error) {
    return absl::FailedPreconditionError(std::string("cannot start a thread: ") + error.what());
  }

  // Counts steps and not time, so that a pause of the whole process is not taken for a hang.
  constexpr absl::Duration kStep = absl::Milliseconds(100);
  for (absl::Duration silence; silence < timeout_ && !cancelled_;) {
    if (call->done.WaitForNotificationWithTimeout(kStep)) return absl::OkStatus();
    silence = call->has_beaten.exchange(false) ? absl::ZeroDuration() : silence + kStep;
  }
  if (call->is_over.exchange(true)) return absl::OkStatus();
  ++*left_behind_;
  return TimeoutError();
}

absl::Status TimedCalls::CheckNoneHangs() const {
  return *left_behind_ > 0 ? TimeoutError() : absl::OkStatus();
}

absl::Status TimedCalls::TimeoutError() const {
  return absl::DeadlineExceededError("its file system has not answered in " +
                                     kerncache::FormatDuration(timeout_));
}

}  // namespace kerncache::remote
