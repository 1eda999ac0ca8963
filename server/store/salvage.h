// The one remedy for damage: a new database is made of whatever is sound in the old one's files.
// Segments without damage are linked, not copied, so the work grows with the number of entries and
// not with their size. The old files are only read.

#ifndef KERNCACHE_SERVER_STORE_SALVAGE_H_
#define KERNCACHE_SERVER_STORE_SALVAGE_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/database.h"
#include "server/store/live_records.h"

namespace kerncache::store {

struct Salvaged {
  std::vector<LiveRecords::Position> found;  // Of the records that the new database has.
  std::vector<Segment> linked;               // In order of their ids. Any other chunk may be gone.
};

// Makes a database in `to`, which it empties first, with the records in `wanted`. Only the segments
// that overlap one of `suspects` are read in full.
absl::StatusOr<Salvaged> Salvage(const Database::Options& from, const std::filesystem::path& to,
                                 const LiveRecords::Positions& wanted,
                                 const std::vector<Segment>& suspects);

struct InferredRecords {
  std::vector<uint64_t> current;  // The records' checksums.
  size_t doubtful = 0;            // Records that a lost write may have replaced or deleted.
  size_t gaps = 0;                // Unreadable stretches, which held an unknown number of entries.
};

// Works out which records are live, for a damaged database that has no file of live records.
absl::StatusOr<InferredRecords> InferLiveRecords(const Database::Options& from);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_SALVAGE_H_
