#include "trial.h"

#include <algorithm>
#include <array>

namespace kerncache::launch {
namespace {

constexpr size_t kRounds = 4;

// The side that goes first changes from round to round.
bool IsOurs(size_t call) { return call % 2 != call / 2 % 2; }

}  // namespace

int Trial::Queue(void* stream, const std::function<int()>& ours,
                 const std::function<int()>& theirs) {
  KC_TRY(theirs());  // These only warm up.
  KC_TRY(ours());
  KC_TRY(Record(stream));
  for (size_t call = 0; call < 2 * kRounds; ++call) {
    KC_TRY(IsOurs(call) ? ours() : theirs());
    KC_TRY(Record(stream));
  }
  return 0;
}

int Trial::Record(void* stream) {
  return Cuda().record_event(events_.emplace_back(NewEvent()).get(), stream);
}

std::optional<bool> Trial::Judge() const {
  const RelaxedCaptureMode relaxed;
  std::array<float, kRounds> ours = {}, theirs = {}, leads = {};
  for (size_t call = 2 * kRounds; call-- > 0;) {
    float& time = (IsOurs(call) ? ours : theirs)[call / 2];
    const int code = Cuda().elapsed_time(&time, events_[call].get(), events_[call + 1].get());
    if (code == kUnavailable) return std::nullopt;
    if (code != 0) return false;
  }
  std::ranges::transform(ours, theirs, leads.begin(),
                         [](float a, float b) { return (b - a) / std::max(a + b, 1e-6F); });
  std::ranges::sort(leads);
  return leads[kRounds / 2 - 1] + leads[kRounds / 2] > 0;  // By the median.
}

}  // namespace kerncache::launch
