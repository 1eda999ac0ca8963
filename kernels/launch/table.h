// The plan for each GEMM, and how often each comes up.
//
// Kernels round differently, so a GEMM's may change only where that cannot be told from within a
// step: at its first call after a backward pass, and only if every forward pass that recomputes it
// has done so. Each call that autograd does not record counts as a step of its own.
//
// A plan must also be loaded first. That is done at an owner's first GEMM on a device, where
// PyTorch would load its own kernels, and later only when a step begins on an idle GPU.

#ifndef KERNCACHE_KERNELS_LAUNCH_TABLE_H_
#define KERNCACHE_KERNELS_LAUNCH_TABLE_H_

#include <bitset>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "driver.h"
#include "idle_watch.h"
#include "interface.h"
#include "trial.h"

// The table's lock guards what is not const.
struct KerncacheEntry {
  enum State { kServes, kWantsTrial, kInTrial, kAwaitsVerdict, kLeftToPyTorch };

  const int64_t owner, gpu_model, least, most;
  KerncachePlan* const plan;
  const int flags;
  State state;
  kerncache::launch::Trial trial = {};
  std::bitset<kerncache::launch::kMaxDevices> is_loaded = {};  // By device.
};

namespace kerncache::launch {

inline int64_t OpenSizeOf(const KerncacheGemm& gemm) {
  return gemm.open_field == 0 ? 0 : gemm.fields[gemm.open_field];
}

// Thread-safe.
class Table {
 public:
  // These are as in interface.h.
  void Install(const KerncacheGemm& gemm, int64_t least, KerncachePlan* plan, int flags);
  KerncacheChoice Choose(const KerncacheGemm& gemm, int device, void* stream, int phase,
                         bool carve_out);
  size_t TakeUsage(int64_t owner, std::span<KerncacheUsage> taken);

  // Takes back the count of a GEMM that Choose() had the entry serve.
  void Retire(KerncacheEntry& entry, const KerncacheGemm& gemm);

  void AwaitVerdict(KerncacheEntry& entry, Trial trial);

 private:
  // The GEMMs that differ only in their open field.
  struct Series {
    std::vector<KerncacheEntry*> entries, arrived;  // The latter wait for a step to begin.
    uint64_t step = 0;                              // Of the last call.
    int64_t forward_calls = 0, backward_calls = 0;
  };

  struct Counts {
    Series* series;
    int64_t calls = 0, served = 0;
  };

  // As one owner uses it.
  struct Device {
    bool is_used = false;
    size_t entries_seen = 0;
    uint64_t step = 0;  // Of the last call.
  };

  struct Bytes {
    size_t operator()(const KerncacheGemm& gemm) const;
    bool operator()(const KerncacheGemm& a, const KerncacheGemm& b) const;
  };

  template <typename Value>
  using ByGemm = std::unordered_map<KerncacheGemm, Value, Bytes, Bytes>;

  void FollowSteps(int phase, bool is_conv);
  Counts* CountsOf(const KerncacheGemm& gemm, Counts& spare);
  void LoadNewPlans(const KerncacheGemm& gemm, int device, void* stream);
  void Update(Series& series, int device) const;

  std::mutex mutex_;
  std::deque<KerncacheEntry> entries_;  // Never freed: a CUDA graph may have captured their plans.
  ByGemm<Series> series_;               // The open field is 0.
  ByGemm<Counts> recent_;
  std::map<std::pair<int64_t, int>, Device> devices_;  // By owner and number.
  std::map<int, IdleWatch> idle_watches_;              // By device.

  enum Pass { kNoPass, kForwardPass, kBackwardPass };
  Pass pass_ = kNoPass;
  uint64_t step_ = 1;
  int64_t calls_in_forward_pass_ = 0;
  int phase_of_conv_ = 0;  // Of the last call, if that was for a convolution.
};

}  // namespace kerncache::launch

#endif  // KERNCACHE_KERNELS_LAUNCH_TABLE_H_
