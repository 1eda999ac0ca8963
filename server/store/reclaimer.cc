#include "server/store/reclaimer.h"

#include <algorithm>

#include "common/status.h"
#include "common/units.h"

namespace kerncache::store {
namespace {

// Below these, a rewrite gains too little to be done for its own sake.
constexpr uint64_t kLeastGarbage = kMiB;
constexpr int kLeastSegmentsToMerge = 8;

}  // namespace

absl::Status Reclaimer::Reclaim(uint64_t tolerated, bool may_write) {
  const absl::MutexLock lock(&mu_);
  KC_ASSIGN_OR_RETURN(std::vector<Run> runs, DropDeadAndPlan());
  if (!may_write) return absl::OkStatus();

  uint64_t garbage = 0;
  for (const Run& run : runs) garbage += run.garbage();
  std::ranges::sort(runs, std::greater(), &Run::garbage);
  for (const Run& run : runs) {
    const bool mostly_garbage = run.garbage() > std::max(run.live, kLeastGarbage);
    if (garbage <= tolerated && !mostly_garbage && run.segments < kLeastSegmentsToMerge) continue;
    const absl::Status status =
        database_->Rewrite(run.span, [this](uint64_t id) { return chunks_->IsLive(id); });
    if (!absl::IsDataLoss(status)) KC_RETURN_IF_ERROR(status);
    garbage -= run.garbage();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Reclaimer::Run>> Reclaimer::DropDeadAndPlan() {
  std::vector<Run> runs;
  for (const Segment& segment : database_->Segments()) {
    const uint64_t live = chunks_->LiveBytes(segment.first_id, segment.last_id);
    if (live == 0) {
      KC_RETURN_IF_ERROR(database_->Drop(segment));
    } else if (!runs.empty() && runs.back().live + live <= Database::kSegmentSize) {
      Run& run = runs.back();
      run.span.last_id = segment.last_id;
      run.span.size += segment.size;
      run.live += live;
      ++run.segments;
    } else {
      runs.push_back({segment, live, 1});
    }
  }
  return runs;
}

}  // namespace kerncache::store
