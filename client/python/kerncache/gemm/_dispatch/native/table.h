// The plan for each signature, and how often each comes up.

#ifndef KERNCACHE_DISPATCH_TABLE_H_
#define KERNCACHE_DISPATCH_TABLE_H_

#include <mutex>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "interface.h"

namespace kerncache {

// Thread-safe.
class Table {
 public:
  // `plan` is null where PyTorch is faster. With an open field, it serves the sizes from `least` to
  // the signature's own, apart from those that have a plan of their own.
  void Install(Signature signature, OpenField open_field, int64_t least, const Plan* plan) {
    const std::lock_guard lock(mutex_);
    ++generation_;
    if (open_field == kNoField) {
      exact_[signature] = plan;
    } else {
      const int64_t most = std::exchange(signature[open_field], 0);
      ranges_[signature].push_back({least, most, plan});
    }
  }

  // Counts a GEMM, and returns its plan, or null.
  const Plan* Find(const Signature& signature, OpenField open_field) {
    const std::lock_guard lock(mutex_);
    if (recent_.size() >= kMaxRecent && !recent_.contains(signature)) {
      return PlanFor(signature, open_field);
    }
    Recent& recent = recent_[signature];
    if (recent.generation != generation_) {
      recent.generation = generation_;
      recent.open_field = open_field;
      recent.plan = PlanFor(signature, open_field);
    }
    ++recent.calls;
    recent.served += recent.plan != nullptr;
    return recent.plan;
  }

  // Takes back the count of a GEMM that Find() gave a plan.
  void CountUnserved(const Signature& signature, OpenField open_field) {
    const std::lock_guard lock(mutex_);
    Recent& recent = recent_[signature];
    recent.open_field = open_field;
    --recent.served;
  }

  void Retire(const Plan* plan) {
    const std::lock_guard lock(mutex_);
    ++generation_;
    retired_.insert(plan);
  }

  // Moves out up to `capacity` counts, and returns how many.
  size_t TakeUsage(Usage* taken, size_t capacity) {
    const std::lock_guard lock(mutex_);
    size_t count = 0;
    for (; count < capacity && !recent_.empty(); recent_.erase(recent_.begin())) {
      const auto& [signature, recent] = *recent_.begin();
      taken[count++] = {signature, recent.open_field, recent.calls, recent.served};
    }
    return count;
  }

 private:
  // Past this many signatures that Python has yet to take, others are served uncounted.
  static constexpr size_t kMaxRecent = 1 << 14;

  // A signature's counts, and its plan as of one generation, so that a GEMM costs one lookup.
  struct Recent {
    OpenField open_field = kNoField;
    int64_t calls = 0, served = 0;
    const Plan* plan = nullptr;
    uint64_t generation = 0;
  };

  struct Range {
    int64_t least, most;
    const Plan* plan;
  };

  struct Hash {
    size_t operator()(const Signature& signature) const {
      const auto* bytes = reinterpret_cast<const char*>(signature.data());
      return std::hash<std::string_view>()({bytes, sizeof(signature)});
    }
  };

  const Plan* PlanFor(const Signature& signature, OpenField open_field) const {
    const Plan* plan = Installed(signature, open_field);
    return retired_.contains(plan) ? nullptr : plan;
  }

  const Plan* Installed(Signature signature, OpenField open_field) const {
    if (const auto exact = exact_.find(signature); exact != exact_.end()) return exact->second;
    if (open_field == kNoField) return nullptr;
    const int64_t size = std::exchange(signature[open_field], 0);
    const auto ranges = ranges_.find(signature);
    if (ranges == ranges_.end()) return nullptr;
    for (const Range& range : ranges->second) {
      if (size >= range.least && size <= range.most) return range.plan;
    }
    return nullptr;
  }

  std::mutex mutex_;
  std::unordered_map<Signature, const Plan*, Hash> exact_;
  std::unordered_map<Signature, std::vector<Range>, Hash> ranges_;  // The open field is 0.
  std::unordered_set<const Plan*> retired_;
  uint64_t generation_ = 1;  // Of the three above.
  std::unordered_map<Signature, Recent, Hash> recent_;
};

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_TABLE_H_
