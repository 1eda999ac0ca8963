// Entries on disk, within a budget. The store knows nothing of users, and trusts its keys to be
// valid and complete.

#ifndef KERNCACHE_SERVER_STORE_STORE_H_
#define KERNCACHE_SERVER_STORE_STORE_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/units.h"
#include "server/store/budget.h"
#include "server/store/chunk_index.h"
#include "server/store/data_dir.h"
#include "server/store/database.h"
#include "server/store/entry_index.h"
#include "server/store/live_records.h"
#include "server/store/memory_cache.h"
#include "server/store/reader.h"
#include "server/store/reclaimer.h"
#include "server/store/salvage.h"
#include "server/store/upload.h"

namespace kerncache::store {

enum class Removal { kDeleted, kEvicted, kExpired, kDamaged };

// The change to a key that has not yet reached the remote tier.
enum class Unsent { kNothing, kValue, kDeletion };

// Thread-safe. Writes take turns; reads wait neither for them nor for each other. Whoever meets
// damage has the database salvaged, and reads from disk wait for that.
class Store {
 public:
  struct Options {
    std::filesystem::path directory;
    Budget budget;
    uint64_t memory_size = 64 * kMiB;  // For the indexes. Hot values get what those leave.
    uint64_t index_size = 32 * kMiB;   // Past this, new entries evict old ones.
    int max_open_files = 512;
    Disk disk = Disk();
    bool repair = false;  // Whether to read every file and salvage, even if all seems well.
    std::function<absl::Time()> clock = absl::Now;
    // Told of every entry that goes without being replaced. Must not call the store.
    std::function<void(const v1::Key&, Removal)> on_removal = [](const v1::Key&, Removal) {};
  };

  struct Page {
    std::vector<v1::Entry> entries;
    std::string cursor;  // Where to go on. Empty at the end.
  };

  static absl::StatusOr<std::unique_ptr<Store>> Open(Options options);

  ~Store();

  // An entry that is absent, expired or damaged is nullopt. Read counts as a use; Peek does not.
  absl::StatusOr<std::optional<Reader>> Read(const v1::Key& key);
  absl::StatusOr<std::optional<Reader>> Peek(const v1::Key& key);

  // The checksum of the current entry, from memory.
  std::optional<uint64_t> ChecksumOf(const v1::Key& key);

  // Refuses at once a value that is malformed or cannot fit.
  absl::StatusOr<Upload> BeginUpload(const v1::PutHeader& header, std::string writer);

  // Returns whether there was such an entry. Even after an error it is no longer served.
  absl::StatusOr<bool> Delete(const v1::Key& key);

  absl::StatusOr<std::optional<v1::Entry>> SetPinned(const v1::Key& key, bool pinned);

  // Returns up to `limit` entries whose row keys start with `prefix` and follow `cursor`.
  absl::StatusOr<Page> Scan(const std::string& prefix, const std::string& cursor, size_t limit);

  // Reads everything but the chunks, and returns the entries that were dropped as damaged.
  absl::StatusOr<std::vector<v1::Key>> VerifyRecords();

  // The pending changes for the remote tier, which outlive the process.
  absl::Status SetUnsent(const v1::Key& key, Unsent what);
  absl::StatusOr<std::vector<std::pair<v1::Key, Unsent>>> ListUnsent();

  // Call about once a second. Saves uses, removes what has expired or exceeds a lowered budget,
  // salvages damage, reclaims disk space, and resumes writing once an error has passed.
  absl::Status Maintain();

  // Makes what has been written outlive a power cut. Maintain does so twice a minute.
  absl::Status Sync();

  void SetBudget(Budget budget);
  std::shared_ptr<const Budget> budget() const;
  UsageMap usage() const;
  uint64_t salvages() const { return salvages_; }  // Including one at the start.
  absl::Time now() const { return options_.clock(); }
  const DataDir& directory() const { return directory_; }

 private:
  friend class Reader;
  friend class Upload;

  struct ChunkOnDisk {
    std::string encoded;
    std::string bytes;
  };

  // What something takes of the budget, and of the indexes' share of memory.
  struct Need {
    uint64_t bytes = 0;
    uint64_t memory = 0;
  };

  Store(Options options, DataDir directory);

  // In recovery.cc. `has_record` says, for each position in LiveRecords, whether its record was
  // found.
  absl::Status Load() ABSL_LOCKS_EXCLUDED(write_mu_);
  absl::Status LoadRecords(std::vector<bool>& has_record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  absl::Status CheckComplete(const std::vector<bool>& has_record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  // Returns how many records it had to leave out.
  absl::StatusOr<size_t> RebuildLiveRecords() ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  // Both look only for the live chunks outside `whole`.
  absl::StatusOr<std::vector<uint64_t>> MissingChunks(const std::vector<Segment>& whole);
  absl::StatusOr<std::vector<v1::Key>> DropChunkless(const std::vector<Segment>& whole)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  absl::StatusOr<Salvaged> ReplaceDatabase() ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  // Salvages the database if damage has been met, and returns the entries that this cost.
  absl::StatusOr<std::vector<v1::Key>> SalvageIfDamaged() ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  void LogSalvage(const absl::Status& cause, size_t lost);

  absl::StatusOr<std::optional<Reader>> OpenReader(const std::string& key,
                                                   std::optional<EntryIndex::Found> found);
  absl::StatusOr<std::optional<Reader>> ReadLocked(const std::string& key)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  absl::StatusOr<std::shared_ptr<const Record>> ReadRecord(const std::string& key,
                                                           const EntryIndex::Found& found);
  absl::StatusOr<ChunkOnDisk> ReadChunk(const Piece& piece) ABSL_LOCKS_EXCLUDED(write_mu_);
  absl::StatusOr<Page> ReadPage(const std::string& prefix, const std::string& cursor, size_t limit);

  absl::Status WriteChunk(const std::string& space, std::string encoded, Piece& piece,
                          ChunkHold& hold) ABSL_LOCKS_EXCLUDED(write_mu_);
  absl::Status Publish(const std::string& key, Record& record, ChunkHold hold)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  absl::Status Remove(const std::string& key, Removal why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  absl::Status DeleteRows(const std::string& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  // Removes the entries that hold any of these chunks, and returns them. `ids` are in order.
  std::vector<v1::Key> DropDamaged(const std::vector<uint64_t>& ids)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);

  // Evicts until `space` can take that much more.
  absl::Status MakeRoom(const std::string& space, Need need)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  absl::Status CheckPins(const std::string& space, Need need) const;
  absl::Status CheckFreeSpace();
  void ShareMemory() ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);
  absl::Status Reclaim() ABSL_LOCKS_EXCLUDED(write_mu_);
  absl::Status SaveUses() ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mu_);

  const Options options_;
  const DataDir directory_;
  Database database_;
  std::optional<LiveRecords> live_records_;  // Set by Load. Changes only under `write_mu_`.
  ChunkIndex chunks_;
  EntryIndex entries_;
  Reclaimer reclaimer_;
  MemoryCache<Record> hot_records_;      // By serial.
  MemoryCache<std::string> hot_chunks_;  // By id.

  // Held while the database and the indexes change together.
  absl::Mutex write_mu_;
  // Entries that are gone from the index, but whose rows could not be deleted yet.
  std::set<std::string> undeleted_ ABSL_GUARDED_BY(write_mu_);
  absl::Time uses_saved_ ABSL_GUARDED_BY(write_mu_);
  absl::Time next_salvage_ ABSL_GUARDED_BY(write_mu_) = absl::InfinitePast();
  // `index_size`, or what the indexes have come down to if they started larger.
  uint64_t index_ceiling_ ABSL_GUARDED_BY(write_mu_) = 0;
  std::atomic<uint64_t> written_since_reclaim_ = 0;
  std::atomic<uint64_t> salvages_ = 0;
  std::atomic<bool> disk_is_nearly_full_ = false;  // As of the last CheckFreeSpace.

  mutable absl::Mutex budget_mu_;
  std::shared_ptr<const Budget> budget_ ABSL_GUARDED_BY(budget_mu_);
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_STORE_H_
