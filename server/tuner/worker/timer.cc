#include "server/tuner/worker/timer.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "server/tuner/worker/driver.h"

namespace kerncache::tuner {
namespace {

// What the switch to our process and back costs the other, in microseconds.
constexpr double kSwitchTime = 250;
// A shorter reading means that the detection began late in its time slice.
constexpr double kShortestTimeSlice = 1000;

}  // namespace

absl::StatusOr<std::vector<double>> Timer::Time(size_t count,
                                                absl::FunctionRef<absl::Status(size_t)> queue) {
  std::vector<CUevent> events;
  const absl::Cleanup destroy = [&] {
    for (CUevent event : events) KC_CUDA(cuEventDestroy, event).IgnoreError();
  };
  while (events.size() <= count) {
    KC_RETURN_IF_ERROR(KC_CUDA(cuEventCreate, &events.emplace_back(), CU_EVENT_DEFAULT));
  }
  KC_RETURN_IF_ERROR(KC_CUDA(cuEventRecord, events[0], stream_));
  for (size_t i = 0; i < count; ++i) {
    KC_RETURN_IF_ERROR(queue(i));
    KC_RETURN_IF_ERROR(KC_CUDA(cuEventRecord, events[i + 1], stream_));
  }
  KC_RETURN_IF_ERROR(KC_CUDA(cuStreamSynchronize, stream_));

  std::vector<double> times;
  usage_ += kSwitchTime;
  for (size_t i = 0; i < count; ++i) {
    float milliseconds = 0;
    KC_RETURN_IF_ERROR(KC_CUDA(cuEventElapsedTime, &milliseconds, events[i], events[i + 1]));
    usage_ += times.emplace_back(1e3 * milliseconds);
  }
  return times;
}

absl::Status Timer::Run(absl::FunctionRef<absl::Status()> queue) {
  return Time(1, [&](size_t) { return queue(); }).status();
}

void Timer::RecordTimeSlice(double microseconds) {
  std::shift_right(time_slices_.begin(), time_slices_.end(), 1);
  time_slices_[0] = microseconds > 0 ? std::max(microseconds, kShortestTimeSlice) : 0;
  usage_ = shared() ? usage_ + microseconds + kSwitchTime : 0;
}

double Timer::time_slice() const { return std::ranges::max(time_slices_); }

double Timer::TakeUsage() { return std::exchange(usage_, 0); }

}  // namespace kerncache::tuner
