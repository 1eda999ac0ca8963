#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_COUNTERS_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_COUNTERS_H_

#include <array>
#include <atomic>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cache {

// Every counter, once: constant, name in statistics and metrics, description.
#define KC_COUNTERS(X)                                                                      \
  X(kHits, "hits", "Values that were delivered whole.")                                     \
  X(kMisses, "misses", "Gets that found nothing, or a damaged value.")                      \
  X(kPuts, "puts", "Values that were stored.")                                              \
  X(kFailedPuts, "failed_puts", "Values that were refused or could not be kept.")           \
  X(kReadBytes, "read_bytes", "The size of the hits.")                                      \
  X(kWrittenBytes, "written_bytes", "The size of the puts.")                                \
  X(kSavedMilliseconds, "saved_milliseconds", "The time that the hits saved.")              \
  X(kLeaseGrants, "lease_grants", "Leases that were granted.")                              \
  X(kLeaseWaits, "lease_waits", "Callers that waited for another's lease.")                 \
  X(kCompilesAvoided, "compiles_avoided", "Waits that ended with the value.")               \
  X(kEvictions, "evictions", "Entries that were removed to make room.")                     \
  X(kExpirations, "expirations", "Entries that reached the end of their lifetime.")         \
  X(kDamaged, "damaged", "Entries that were found damaged and dropped.")                    \
  X(kRemoteHits, "remote_hits", "Values that were fetched from the bucket.")                \
  X(kRemoteMisses, "remote_misses", "Lookups that the bucket did not answer with a value.") \
  X(kRemoteRejected, "remote_rejected", "Objects with a bad signature or damaged bytes.")   \
  X(kRemoteUploads, "remote_uploads", "Values that were written to the bucket.")            \
  X(kRemoteDropped, "remote_dropped", "Values that never reached the bucket.")              \
  X(kRejected, "rejected", "Hits whose reader reported that it could not use the value.")   \
  X(kBypassed, "bypassed", "Values that their makers reported they could not cache.")

enum class Counter {
#define KC_CONSTANT(constant, name, description) constant,
  KC_COUNTERS(KC_CONSTANT)
#undef KC_CONSTANT
};

struct CounterInfo {
  const char* name;
  const char* description;
};

// In the order of `Counter`.
inline constexpr CounterInfo kCounterInfo[] = {
#define KC_INFO(constant, name, description) {name, description},
    KC_COUNTERS(KC_INFO)
#undef KC_INFO
};

// Counts by namespace and kind. Thread-safe.
class Counters {
 public:
  static constexpr size_t kCount = std::size(kCounterInfo);

  // Callers choose their kinds, so all others share the last row, and the metrics stay bounded.
  static constexpr std::string_view kKinds[] = {
      "fx_graph", "aot_autograd", "pgo",    "autotune", "triton", "cpp",
      "gemm",     "snapshot",     "vllm",   "frame",    "cc",     "jax",
      "cute",     "tilelang",     "sglang", "blob",     "other"};

  // The counters of one namespace and kind.
  class Row {
   public:
    void Add(Counter counter, uint64_t amount = 1) {
      values_[static_cast<int>(counter)].fetch_add(amount, std::memory_order_relaxed);
    }

   private:
    friend class Counters;

    std::array<std::atomic<uint64_t>, kCount> values_{};
  };

  struct Reading {
    std::string space;
    std::string kind;
    std::array<uint64_t, kCount> values;

    bool operator==(const Reading&) const = default;
    uint64_t operator[](Counter counter) const { return values[static_cast<int>(counter)]; }
  };

  // The row lives as long as this object.
  Row& For(const v1::Key& key);

  // Leaves out the rows that are all zero.
  std::vector<Reading> Read() const;

  // Adds what has been counted elsewhere.
  void Add(const Reading& reading);
  void Restore(const v1::Stats::Activity& activity);

 private:
  mutable absl::Mutex mu_;
  std::map<std::string, std::array<Row, std::size(kKinds)>> rows_ ABSL_GUARDED_BY(mu_);
};

// Fills in `activity` and `count_start_time`.
v1::Stats ToStats(const std::vector<Counters::Reading>& readings, absl::Time count_start);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_COUNTERS_H_
