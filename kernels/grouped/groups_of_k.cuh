// The scheduler for groups that each have a part of k, and a batch of the output.
//
// A group's first and last steps may hold elements of its neighbors. The consumers set those to
// zero in the stage, and kMainloopBarrier then guards multiplying it. They do so for both operands,
// as what follows the last group may be NaN.

#pragma once

#include "kernels/grouped/table.cuh"

// Steps start at multiples of this. TMA cannot start within 16 bytes of an inner dimension.
constexpr int kStepAlignment = BLOCK_SCALES ? kScaleBlock : A_K_MAJOR || B_K_MAJOR ? kVector : 1;

constexpr int kThreadsPerTile = kWarpgroupsPerTile * 128;

// Clears all of an operand's tile but the part of k from `begin` to `end`.
template <class Tile>
INLINE void ClearOutside(u32 tile, int begin, int end) {
  constexpr int kWidth = Tile::kKMajor ? kVector : 1;  // How much of k 16 bytes hold.
#pragma unroll 1
  for (u32 i = threadIdx.x % kThreadsPerTile; i < Tile::kBytes / 16; i += kThreadsPerTile) {
    const u32 panel = i / 8 / Tile::kOuter, outer = i / 8 % Tile::kOuter;
    const int k = Tile::kKMajor ? (panel * 8 + (i ^ outer) % 8) * kVector : outer;
    if (k + kWidth <= begin || k >= end) {
      Shared<float4>(tile + i * 16) = {};
    } else if (kWidth > 1 && (k < begin || k + kWidth > end)) {
#pragma unroll 1
      for (int j = 0; j < kWidth; ++j) {
        if (k + j < begin || k + j >= end) Shared<Element>(tile + i * 16 + j * kElementSize) = {};
      }
    }
  }
}

struct GroupTile : BlockTile {
  using BlockTile::BlockTile;

  INLINE KIterator Start(const Schedule& schedule) const {
    KIterator at = BlockTile::Start(schedule);
    at.k = first_k();
    return at;
  }

  INLINE void Mask(const Stage& stage, int step) const {
    const int k = first_k() + step * BLOCK_K;
    if (k >= begin && k + BLOCK_K <= end) return;
    ClearOutside<TileA>(stage.a(), begin - k, end - k);
    ClearOutside<TileB>(stage.b(), begin - k, end - k);
    FenceSharedWrites();
    SyncBarrier(kMainloopBarrier, kThreadsPerTile);
  }

  INLINE int first_k() const { return begin / kStepAlignment * kStepAlignment; }

  int begin, end;
};

class GroupScheduler : public DenseScheduler {
 public:
  INLINE explicit GroupScheduler(const GroupedArguments& args) : table_(args) {}

  INLINE void Prepare(const WgmmaArguments& args) const { table_.Fill(args.schedule.k, BLOCK_K); }

  INLINE GroupTile Find(const WgmmaArguments& args, const ClusterCoord& coord, int index) const {
    GroupTile work(args, coord, FindWorkTile(args.schedule, index));
    work.begin = table_.Start(work.batch).offset;
    work.end = table_.End(work.batch).offset;
    // An empty group gets its zeros from one step that is wholly cleared.
    if (work.begin == work.end) work.begin = work.end = 0;
    work.steps = max(CeilDiv(work.end - work.first_k(), BLOCK_K), 1);
    return work;
  }

 private:
  GroupTable table_;
};
