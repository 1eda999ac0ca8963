#include "table.h"

#include <cstring>
#include <utility>

#include "driver.h"
#include "launcher.h"

namespace kerncache::launch {
namespace {

using Entry = KerncacheEntry;

// Past this many GEMMs whose counts have yet to be taken, others are served uncounted.
constexpr size_t kMaxRecent = 1 << 14;
// Past this many series, those without plans are forgotten. Attention has a new one in every step.
constexpr size_t kMaxSeries = 2 * kMaxRecent;
// A forward pass with more GEMMs is taken for inference that has not switched autograd off.
constexpr int64_t kMaxCallsInForwardPass = 50'000;

KerncacheGemm SeriesKey(KerncacheGemm gemm) {
  if (gemm.open_field != 0) gemm.fields[gemm.open_field] = 0;
  return gemm;
}

Entry* Narrowest(const std::vector<Entry*>& entries, int64_t size, int device) {
  Entry* best = nullptr;
  for (Entry* entry : entries) {
    if (size < entry->least || size > entry->most) continue;
    if ((entry->flags & kAtOnce) == 0 && !entry->is_loaded[device]) continue;
    if (best == nullptr || entry->most - entry->least <= best->most - best->least) best = entry;
  }
  return best;
}

// A plan has won only on the whole GPU.
bool MayRun(const Entry& entry, int device, void* stream, bool carve_out) {
  if ((entry.flags & kAlways) != 0) return true;
  const ContextGuard context(device);
  const bool eager_only = (entry.flags & kEagerOnly) != 0 || entry.state == Entry::kWantsTrial;
  return context.status() == 0 && !carve_out && context.HasWholeGpu(stream) &&
         !(eager_only && CaptureOf(stream).active);
}

}  // namespace

size_t Table::Bytes::operator()(const KerncacheGemm& gemm) const {
  size_t sum = gemm.owner, factor = 1;
  for (const int64_t field : gemm.fields) sum += field * (factor *= 0x9e3779b97f4a7c15);
  return sum;
}

bool Table::Bytes::operator()(const KerncacheGemm& a, const KerncacheGemm& b) const {
  return std::memcmp(&a, &b, sizeof(a)) == 0;
}

void Table::Install(const KerncacheGemm& gemm, int64_t least, KerncachePlan* plan, int flags) {
  const Entry::State state = plan == nullptr           ? Entry::kLeftToPyTorch
                             : (flags & kOnTrial) != 0 ? Entry::kWantsTrial
                                                       : Entry::kServes;
  const std::lock_guard lock(mutex_);
  entries_.push_back(
      {gemm.owner, gemm.fields[kFieldGpuModel], least, OpenSizeOf(gemm), plan, flags, state});
  Series& series = series_[SeriesKey(gemm)];
  ((flags & kAtOnce) != 0 ? series.entries : series.arrived).push_back(&entries_.back());
}

void Table::FollowSteps(int phase, bool is_conv) {
  const int before = std::exchange(phase_of_conv_, is_conv ? phase : 0);
  if (phase >= kBackward) {
    // Of a model that has only convolutions, no forward pass comes here.
    if (is_conv && before >= kBackward && before != phase) ++step_;
    pass_ = kBackwardPass;
  } else if (pass_ != kForwardPass || ++calls_in_forward_pass_ > kMaxCallsInForwardPass) {
    pass_ = phase == kRecording ? kForwardPass : kNoPass;
    calls_in_forward_pass_ = 0;
    ++step_;
  }
}

// Returns `spare` for a GEMM that is not counted, and null if nothing is kept of its series either.
Table::Counts* Table::CountsOf(const KerncacheGemm& gemm, Counts& spare) {
  if (const auto found = recent_.find(gemm); found != recent_.end()) return &found->second;
  if (recent_.size() < kMaxRecent) {
    return &recent_.emplace(gemm, Counts{&series_[SeriesKey(gemm)]}).first->second;
  }
  const auto series = series_.find(SeriesKey(gemm));
  return series == series_.end() ? nullptr : &(spare = {&series->second});
}

void Table::LoadNewPlans(const KerncacheGemm& gemm, int device, void* stream) {
  IdleWatch& watch = idle_watches_[device];
  if (pass_ != kBackwardPass) watch.NoteThread();
  Device& state = devices_[{gemm.owner, device}];
  if (std::exchange(state.step, step_) == step_) return;
  bool may_load = !std::exchange(state.is_used, true);
  for (; state.entries_seen < entries_.size(); ++state.entries_seen) {
    Entry& entry = entries_[state.entries_seen];
    if (entry.owner != gemm.owner || entry.gpu_model != gemm.fields[kFieldGpuModel]) continue;
    if (entry.plan != nullptr && (may_load || (entry.flags & kAtOnce) == 0)) {
      const ContextGuard context(device);
      may_load = may_load || (context.HasWholeGpu(stream) && watch.IsIdle(stream));
      if (!may_load) return;
      entry.plan->Load();  // A failure shows again at the launch.
    }
    entry.is_loaded[device] = true;
  }
}

// With pipeline parallelism, a step begins while earlier forward passes await their recomputation.
void Table::Update(Series& series, int device) const {
  const bool is_recomputed =
      series.forward_calls > 0 && (series.backward_calls > 0 || pass_ == kBackwardPass);
  if (std::exchange(series.step, step_) == step_ ||
      (is_recomputed && series.forward_calls != series.backward_calls)) {
    return;
  }
  while (!series.arrived.empty() && series.arrived.front()->is_loaded[device]) {
    series.entries.push_back(series.arrived.front());
    series.arrived.erase(series.arrived.begin());
  }
  for (Entry* entry : series.entries) {
    if (entry->state != Entry::kAwaitsVerdict) continue;
    if (const std::optional<bool> has_won = entry->trial.Judge()) {
      entry->state = *has_won ? Entry::kServes : Entry::kLeftToPyTorch;
      entry->trial = {};
    }
  }
}

KerncacheChoice Table::Choose(const KerncacheGemm& gemm, int device, void* stream, int phase,
                              bool carve_out) {
  if (device < 0 || device >= kMaxDevices) return {};
  const std::lock_guard lock(mutex_);
  FollowSteps(phase, gemm.fields[0] == kConvWeightGrad);
  LoadNewPlans(gemm, device, stream);
  Counts spare = {};
  Counts* counts = CountsOf(gemm, spare);
  if (counts == nullptr) return {};
  Series& series = *counts->series;
  Update(series, device);
  // Frozen layers come before the first that is recorded, and can be recomputed too.
  series.forward_calls += pass_ == kForwardPass || phase == kGradMode;
  series.backward_calls += pass_ == kBackwardPass;
  ++counts->calls;

  Entry* entry = Narrowest(series.entries, OpenSizeOf(gemm), device);
  if (entry == nullptr || (entry->state != Entry::kServes && entry->state != Entry::kWantsTrial) ||
      !MayRun(*entry, device, stream, carve_out)) {
    return {};
  }
  const bool wants_trial = entry->state == Entry::kWantsTrial;
  if (wants_trial) entry->state = Entry::kInTrial;
  counts->served += !wants_trial;
  return {entry, entry->plan->workspace_size(), wants_trial};
}

void Table::Retire(KerncacheEntry& entry, const KerncacheGemm& gemm) {
  const std::lock_guard lock(mutex_);
  Counts spare = {};
  if (std::exchange(entry.state, Entry::kLeftToPyTorch) != Entry::kInTrial) {
    --CountsOf(gemm, spare)->served;
  }
}

void Table::AwaitVerdict(KerncacheEntry& entry, Trial trial) {
  const std::lock_guard lock(mutex_);
  entry.trial = std::move(trial);
  entry.state = Entry::kAwaitsVerdict;
}

size_t Table::TakeUsage(int64_t owner, std::span<KerncacheUsage> taken) {
  const std::lock_guard lock(mutex_);
  size_t count = 0;
  for (; count < taken.size() && !recent_.empty(); recent_.erase(recent_.begin())) {
    const auto& [gemm, counts] = *recent_.begin();
    if (gemm.owner == owner) taken[count++] = {gemm, counts.calls, counts.served};
  }
  if (recent_.empty() && series_.size() > kMaxSeries) {
    std::erase_if(series_, [&](const auto& each) {
      const Series& series = each.second;
      return series.entries.empty() && series.arrived.empty() && series.step != step_;
    });
  }
  return count;
}

}  // namespace kerncache::launch
