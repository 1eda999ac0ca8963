// How the wgmma kernel lays out shared memory: a ring of stages, then room for the epilogue, then
// the ring's barriers, the queue of tiles, and then what another family adds.

#pragma once

#include "kernels/cuda/schedule.cuh"
#include "kernels/cuda/sm90.cuh"
#include "kernels/wgmma/arguments.h"

// One operand's share of a stage. Its inner dimension, which is k if `kKMajor` and else m or n, is
// cut into panels as wide as the 128-byte swizzle.
template <int kRows, bool kIsKMajor>
struct OperandTile {
  static constexpr bool kKMajor = kIsKMajor;
  static constexpr int kSwizzleElements = 128 / kElementSize;
  static constexpr int kPanels = kKMajor ? BLOCK_K / kSwizzleElements : (kRows + 63) / 64;
  static constexpr int kOuter = kKMajor ? kRows : BLOCK_K;
  static constexpr int kPanelBytes = kOuter * 128;
  static constexpr int kBytes = kPanels * kPanelBytes;

  // The offset of a row that is a multiple of 64, and that of the `slice`th 32 bytes of k.
  static INLINE constexpr u32 RowOffset(int row) {
    return kKMajor ? row * 128 : row / 64 * kPanelBytes;
  }
  static INLINE constexpr u32 SliceOffset(int slice) {
    return kKMajor ? slice / 4 * kPanelBytes + slice % 4 * 32 : slice * 16 * 128;
  }

  // What wgmma needs to know: the start, the distance between panels and that between groups of 8
  // rows, all in units of 16 bytes; and that the swizzle is 128 bytes wide.
  static INLINE u64 Descriptor(u32 start, u32 offset) {
    const u32 low = start + (offset / 16 + ((kKMajor ? 1 : kPanelBytes >> 4) << 16));
    return u64{1} << 62 | u64{1024 >> 4} << 32 | low;
  }
};

using TileA = OperandTile<BLOCK_M, A_K_MAJOR>;
using TileB = OperandTile<BLOCK_N, B_K_MAJOR>;

constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;

constexpr int kWarpgroups = WARPS / 4;
constexpr int kWarpgroupsPerTile = PING_PONG ? 1 : kWarpgroups;
constexpr int kFragments = BLOCK_M / 64 / kWarpgroupsPerTile;

// Named barriers. Of the last two, each warpgroup has its own.
constexpr int kMainloopBarrier = 1;
constexpr int kOrderBarrier = 2;
constexpr int kStoreBarrier = 4;

// Each of the blocks that need the same tile loads a share of it, and multicasts that.
template <class Tile>
class MatrixLoader {
 public:
  // This block is number `share` of `peers`, whose ranks lie `rank_stride` apart.
  INLINE MatrixLoader(const TensorMap& map, const TmaOperand& operand, int share, int peers,
                      int rank_stride)
      : map_(map),
        policy_(CachePolicy(operand.evict_first)),
        batched_(operand.batched),
        first_box_row_(share * operand.box_rows) {
#pragma unroll 1
    for (int i = 0; i < peers && peers > 1; ++i) {
      ranks_ |= 1 << (RankInCluster() + (i - share) * rank_stride);
    }
  }

  INLINE void Seek(int row) { row_ = row; }

  INLINE void Load(u32 tile, KIterator at, u32 barrier) const {
    UNROLL for (int panel = 0; panel < Tile::kPanels; ++panel) {
      const u32 target = tile + panel * Tile::kPanelBytes + first_box_row_ * 128;
      const Box box = {map_, (Tile::kKMajor ? at.k : row_) + panel * Tile::kSwizzleElements,
                       (Tile::kKMajor ? row_ : at.k) + first_box_row_, at.batch * batched_};
      if (ranks_ == 0) {
        LoadBox(target, box, policy_, barrier);
      } else {
        MulticastBox(target, box, policy_, barrier, ranks_);
      }
    }
  }

 private:
  const TensorMap& map_;
  const u64 policy_;
  const int batched_, first_box_row_;
  u32 ranks_ = 0;
  int row_;
};

// Has TMA read NHWC images as their im2col matrix, with channels innermost. A panel is 64
// channels of one filter tap. Past an image's last pixel, A is zero.
template <class Tile>
class Im2colLoader {
 public:
  INLINE Im2colLoader(const TensorMap& map, const ConvGeometry& conv) : map_(map), w_(conv) {}

  INLINE void Seek(u32 row) {
    UNROLL for (int panel = 0; panel < Tile::kPanels; ++panel, row += 64) {
      const u32 tap = row / w_.channels;
      channels_[panel] = row % w_.channels;
      offsets_[panel] =
          tap / w_.filter_width * w_.dilation_y << 16 | tap % w_.filter_width * w_.dilation_x;
    }
  }

  INLINE void Load(u32 tile, KIterator at, u32 barrier) const {
    const u32 pixel = at.k;
    const int x = pixel % w_.output_width * w_.stride_x - w_.padding_x;
    const int y = pixel / w_.output_width * w_.stride_y - w_.padding_y;
    UNROLL for (int panel = 0; panel < Tile::kPanels; ++panel) {
      LoadIm2col(tile + panel * Tile::kPanelBytes, {map_, channels_[panel], x, y}, at.batch,
                 offsets_[panel], barrier);
    }
  }

 private:
  const TensorMap& map_;
  const ConvGeometry& w_;
  int channels_[Tile::kPanels];
  u32 offsets_[Tile::kPanels];
};

// Keeps a value in a register. The compiler would otherwise recompute it from slow special
// registers in every step.
INLINE u32 KeepInRegister(u32 value) { return __shfl_sync(~0u, value, 0); }

// A position in the ring. Its `full` barrier completes when the stage's bytes have landed, and its
// `empty` barrier when every warp that reads them, in any block of the cluster, is done.
class Stage {
 public:
  INLINE explicit Stage(const Pipeline& pipeline, u32 index = 0)
      : tiles_(KeepInRegister(SharedMemory())),
        first_start_(KeepInRegister((SharedMemory() & 0x3ffff) >> 4)),
        barriers_(KeepInRegister(SharedMemory() + pipeline.barrier_offset)),
        count_(pipeline.stages),
        index_(index) {}

  INLINE u32 a() const { return tiles_ + index_ * kStageBytes; }
  INLINE u32 b() const { return a() + TileA::kBytes; }
  // The same as a(), for a Descriptor(), which leaves out the block's rank in its cluster.
  INLINE u32 start() const { return first_start_ + index_ * (kStageBytes / 16); }
  INLINE u32 full() const { return barriers_ + index_ * 16; }
  INLINE u32 empty() const { return full() + 8; }
  INLINE u32 parity() const { return parity_; }
  INLINE u32 index() const { return index_; }
  INLINE u32 previous_index() const { return (index_ == 0 ? count_ : index_) - 1; }

  INLINE void Advance() {
    if (++index_ == count_) {
      index_ = 0;
      parity_ ^= 1;
    }
  }

  // This stage must be full, and not yet released. Waiting for it again is cheaper than a branch.
  INLINE void AwaitNextUnless(bool last) const {
    Stage next = *this;
    next.Advance();
    AwaitPhase(last ? full() : next.full(), last ? parity() : next.parity());
  }

  INLINE void Skip(u32 steps) {
    parity_ ^= (index_ + steps) / count_ % 2;
    index_ = (index_ + steps) % count_;
  }

 private:
  const u32 tiles_, first_start_, barriers_, count_;
  u32 index_, parity_ = 0;
};
