// Keeps a shared directory within its budget, with no node in charge and few listings.
//
// Adding up the files takes a request for each. So the nodes keep an estimate, as empty files whose
// names hold sizes, which one short listing reads:
//
//   usage/total-BYTES-RANDOM    what a sweep has left
//   usage/added-BYTES-RANDOM    what one daemon has written, or soon will
//
// The estimate is the largest total plus all additions. A daemon whose writing takes it near the
// budget sweeps: it lists every file, removes those unused for longest, and replaces the notes that
// it saw beforehand by a new total. Sweeps may overlap, and may be killed at any point.

#ifndef KERNCACHE_SERVER_REMOTE_DIRECTORY_SPACE_BUDGET_H_
#define KERNCACHE_SERVER_REMOTE_DIRECTORY_SPACE_BUDGET_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/remote/directory/directory.h"

namespace kerncache::remote {

// The rules, as a value. Methods that take the directory block as its own do.
class SpaceBudget {
 public:
  explicit SpaceBudget(uint64_t max_size);

  // What a file counts for: whole blocks, and enough that the number of files is bounded too.
  uint64_t Charge(uint64_t size) const;

  // How much a daemon that has written `so_far` may note in advance.
  uint64_t Advance(uint64_t so_far) const;

  uint64_t max_entry_size() const { return max_size_ / 2; }
  bool CallsForSweep(uint64_t estimate) const { return estimate > sweep_above_; }
  bool StopsWriting(uint64_t estimate) const { return estimate > max_size_; }

  // Both return the new estimate. `now` is the file system's time.
  absl::StatusOr<uint64_t> NoteAddition(const Directory& directory, uint64_t bytes) const;
  absl::StatusOr<uint64_t> Sweep(const Directory& directory, absl::Time now,
                                 const TimedCalls::Heartbeat& beat) const;

 private:
  absl::StatusOr<uint64_t> Estimate(const Directory& directory) const;

  uint64_t max_size_;
  uint64_t sweep_above_;  // Differs between daemons, so that few of them sweep at once.
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_DIRECTORY_SPACE_BUDGET_H_
