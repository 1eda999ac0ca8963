#ifndef KERNCACHE_SERVER_STORE_RECLAIMER_H_
#define KERNCACHE_SERVER_STORE_RECLAIMER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/store/chunk_index.h"
#include "server/store/database.h"

namespace kerncache::store {

// Gives the space of dead chunks back to the disk, by dropping or rewriting the segments with the
// most garbage. It rewrites one at a time, so it needs little room to work in. Thread-safe.
class Reclaimer {
 public:
  // Both must outlive the reclaimer.
  Reclaimer(Database* database, const ChunkIndex* chunks) : database_(database), chunks_(chunks) {}

  // Works until at most `tolerated` bytes of garbage are left, and no segment is mostly garbage.
  // It passes over a damaged segment, which the database has then noted.
  absl::Status Reclaim(uint64_t tolerated, bool may_write);

 private:
  // Neighbouring segments whose live chunks fit into one.
  struct Run {
    Segment span;
    uint64_t live;
    int segments;

    uint64_t garbage() const { return span.size - std::min(span.size, live); }
  };

  absl::StatusOr<std::vector<Run>> DropDeadAndPlan();

  absl::Mutex mu_;
  Database* const database_;
  const ChunkIndex* const chunks_;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_RECLAIMER_H_
