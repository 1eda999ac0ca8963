// Benchmarks plans against PyTorch's kernels on the job's own calls, and never waits for the GPU.

#ifndef KERNCACHE_DISPATCH_TRIALS_H_
#define KERNCACHE_DISPATCH_TRIALS_H_

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "driver.h"
#include "interface.h"

namespace kerncache {

// Thread-safe.
class Trials {
 public:
  enum State { kWantsSample, kPending, kWon, kLost };

  State Of(const Plan* plan) {
    const std::lock_guard lock(mutex_);
    Trial& trial = trials_[plan];
    if (trial.state == kPending) Judge(trial);
    return trial.state;
  }

  // Queues both on `stream`, which must not be capturing.
  template <typename Ours, typename Theirs>
  void Sample(const Plan* plan, void* stream, const Ours& ours, const Theirs& theirs) {
    Events events;
    events.ours_first = SamplesOf(plan) % 2 == 1;  // The second finds L2 warm.
    events.start = Record(stream);
    events.ours_first ? ours() : theirs();
    events.middle = Record(stream);
    events.ours_first ? theirs() : ours();
    events.end = Record(stream);

    const std::lock_guard lock(mutex_);
    Trial& trial = trials_[plan];
    if (trial.state != kWantsSample) return;
    trial.samples.push_back(std::move(events));
    if (trial.samples.size() == kSamples) trial.state = kPending;
  }

 private:
  static constexpr size_t kSamples = 5;  // The first only loads the kernels.

  struct Events {
    bool ours_first;
    std::shared_ptr<void> start, middle, end;
  };

  struct Trial {
    State state = kWantsSample;
    std::vector<Events> samples;
  };

  size_t SamplesOf(const Plan* plan) {
    const std::lock_guard lock(mutex_);
    return trials_[plan].samples.size();
  }

  // A failure shows when the event is read.
  std::shared_ptr<void> Record(void* stream) const {
    void* event = nullptr;
    if (driver_.create_event(&event, 0u) == 0) driver_.record_event(event, stream);
    return {event, driver_.destroy_event};
  }

  void Judge(Trial& trial) const {
    // In the usual mode, to ask about an event would ruin any thread's capture of a graph.
    int mode = kCaptureModeRelaxed, error = 0;
    driver_.exchange_capture_mode(&mode);
    std::vector<float> leads;
    for (size_t i = 1; i < kSamples && error == 0; ++i) {
      const Events& events = trial.samples[i];
      float first = 0, second = 0;
      error = driver_.elapsed_time(&second, events.middle.get(), events.end.get());
      if (error == 0) error = driver_.elapsed_time(&first, events.start.get(), events.middle.get());
      const float lead = (second - first) / std::max(first + second, 1e-6f);
      leads.push_back(events.ours_first ? lead : -lead);
    }
    if (error != kErrorNotReady) {
      std::ranges::sort(leads);
      trial.state = error == 0 && leads[1] + leads[2] > 0 ? kWon : kLost;  // By the median.
      trial.samples.clear();
    }
    driver_.exchange_capture_mode(&mode);
  }

  const Driver driver_;
  std::mutex mutex_;
  std::unordered_map<const Plan*, Trial> trials_;
};

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_TRIALS_H_
