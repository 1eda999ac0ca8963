// Values on their way out of and into the cache. Neither class is thread-safe, and neither may
// outlive its Cache.

#ifndef KERNCACHE_SERVER_CACHE_TRANSFERS_H_
#define KERNCACHE_SERVER_CACHE_TRANSFERS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cache/activity/counters.h"
#include "server/cache/limits/admission.h"
#include "server/store/reader.h"
#include "server/store/upload.h"

namespace kerncache::cache {

class Cache;

// A store::Reader that counts a hit with the last piece, or a miss if the value proves damaged.
class Download {
 public:
  // With `saves_cost`, a hit counts the entry's cost as time saved.
  Download(store::Reader reader, Counters::Row* counters, bool saves_cost);

  const v1::Entry& entry() const { return reader_.entry(); }
  v1::Entry Describe() const { return reader_.Describe(); }
  bool done() const { return reader_.done(); }
  uint64_t memory() const { return reader_.memory(); }

  absl::StatusOr<store::Bytes> Next();
  absl::StatusOr<v1::Chunk> NextCompressed();
  absl::Status Preload();

  // Counts the hit of a caller who has the bytes already.
  void Skip() &&;

 private:
  void Count(const absl::Status& status);
  void CountHit();

  store::Reader reader_;
  Counters::Row* counters_;
  bool saves_cost_;
};

// A store::Upload that is counted, and whose commit answers those who wait for the value.
class Put {
 public:
  Put(Cache* cache, store::Upload upload, Counters::Row* counters, Admission::Permit permit,
      std::vector<std::string> labels)
      : cache_(cache),
        upload_(std::move(upload)),
        counters_(counters),
        permit_(std::move(permit)),
        labels_(std::move(labels)) {}

  absl::Status Append(std::string_view bytes);
  uint64_t missing() const { return upload_.missing(); }
  bool holds_bytes() const { return upload_.holds_bytes(); }
  void set_lifetime(absl::Duration lifetime) { upload_.set_lifetime(lifetime); }
  absl::StatusOr<v1::Entry> Commit() &&;

 private:
  Cache* cache_;
  store::Upload upload_;
  Counters::Row* counters_;
  Admission::Permit permit_;
  std::vector<std::string> labels_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_TRANSFERS_H_
