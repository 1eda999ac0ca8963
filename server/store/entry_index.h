// Which entries exist, how they are used, and which to evict first.

#ifndef KERNCACHE_SERVER_STORE_ENTRY_INDEX_H_
#define KERNCACHE_SERVER_STORE_ENTRY_INDEX_H_

#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/store/chunk_index.h"
#include "server/store/encoding.h"
#include "server/store/live_records.h"

namespace kerncache::store {

// In memory only, and addressed by row key. Thread-safe; lookups run in parallel.
class EntryIndex {
 public:
  struct Found {
    uint64_t serial;  // Different for each insertion. Unlike checksums, these cannot collide.
    uint64_t checksum;
    Use use;
    ChunkHold chunks;
  };

  struct Totals {
    uint64_t entries = 0;
    uint64_t size = 0;          // Of the values, before compression.
    uint64_t record_bytes = 0;  // What the rows take on disk.
    uint64_t pinned_bytes = 0;
    uint64_t memory = 0;         // What the entries take in this index.
    uint64_t pinned_memory = 0;  // With that of their chunks.
  };

  // What an entry's rows take on disk, given the size of its encoded record.
  static uint64_t RecordBytes(std::string_view key, size_t row_size);

  // What an entry takes in this index.
  static uint64_t MemoryOf(std::string_view key, bool expires, size_t chunks);

  // Insert adds or replaces an entry. Both return the position in LiveRecords of the entry that was
  // replaced or erased.
  std::optional<LiveRecords::Position> Insert(std::string_view key, const v1::Entry& entry,
                                              size_t row_size, LiveRecords::Position position,
                                              ChunkHold chunks);
  std::optional<LiveRecords::Position> Erase(std::string_view key);
  void Clear();

  // An entry that has expired by `now` is not found. Touch also counts a hit.
  std::optional<Found> Find(std::string_view key, absl::Time now);
  std::optional<Found> Touch(std::string_view key, absl::Time now);

  // Those of one entry. All are 0 if Find would not find it.
  Totals TotalsOf(std::string_view key, absl::Time now);

  // Restores what TakeNewUses once returned, unless the entry was written later. Returns whether
  // there is such an entry.
  bool RestoreUse(std::string_view key, Use use);

  // Returns some of the uses that it has not returned before, and none only if there are none.
  std::vector<std::pair<std::string, Use>> TakeNewUses();

  // The unpinned entry that was used longest ago, where each second that an entry took to make
  // counts as a use one minute later.
  std::optional<std::string> LeastValuable(std::string_view space);

  // Some of the entries that have expired, and none only if there are none.
  std::vector<std::string> Expired(absl::Time now) const;

  // The entries for whose position `positions` is false.
  std::vector<std::string> KeysOutside(const std::vector<bool>& positions) const;

  // `ids` are in order.
  std::vector<std::string> Holding(const std::vector<uint64_t>& ids) const;

  // By namespace, empty ones included.
  std::map<std::string, Totals, std::less<>> totals() const;

 private:
  struct Slot {
    uint64_t serial;
    uint64_t checksum;
    uint64_t size;
    uint64_t pinned_bytes;  // 0 unless pinned.
    int64_t credit_us;
    int64_t expire_us;
    std::atomic<int64_t> use_us;
    std::atomic<uint64_t> hits;
    uint32_t record_bytes;
    LiveRecords::Position position;
    std::atomic<bool> use_is_new;
    ChunkHold chunks;

    int64_t worth() const { return use_us + credit_us; }
    Use use() const { return {absl::FromUnixMicros(use_us), hits}; }
  };

  using Ranking = absl::btree_set<std::pair<int64_t, std::string>>;

  struct Space {
    Totals totals;
    absl::node_hash_map<std::string, Slot> slots;
    // The least valuable entries, by their worth when they were listed. A hit does not reorder
    // them: it only raises the worth, which is noticed once the entry comes up for eviction.
    Ranking candidates;
  };

  Slot* FindSlot(std::string_view key) ABSL_SHARED_LOCKS_REQUIRED(mu_);
  Slot* FindUnexpired(std::string_view key, absl::Time now) ABSL_SHARED_LOCKS_REQUIRED(mu_);
  void Subtract(Space& space, std::string_view key, const Slot& slot)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  static Totals TotalsOf(std::string_view key, const Slot& slot);
  static void ConsiderForEviction(Space& space, const std::string& key, const Slot& slot);
  static void ListCandidates(Space& space);

  mutable absl::Mutex mu_;
  std::map<std::string, Space, std::less<>> spaces_ ABSL_GUARDED_BY(mu_);
  uint64_t insertions_ ABSL_GUARDED_BY(mu_) = 0;
  Ranking by_expiry_ ABSL_GUARDED_BY(mu_);
  std::deque<std::pair<const std::string, Slot>*> by_position_ ABSL_GUARDED_BY(mu_);  // Or null.

  absl::Mutex touched_mu_ ABSL_ACQUIRED_AFTER(mu_);
  std::vector<LiveRecords::Position> touched_ ABSL_GUARDED_BY(touched_mu_);
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_ENTRY_INDEX_H_
