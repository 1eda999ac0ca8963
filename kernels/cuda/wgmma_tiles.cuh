// How the wgmma kernel lays out shared memory: a ring of stages, then room for the epilogue, then
// the ring's barriers.

#pragma once

#include "hopper.cuh"
#include "schedule.cuh"

// One operand's share of a stage. It consists of lines of 128 swizzled bytes, which run along k if
// `kKMajor`, and else along 64 rows.
template <int kRows, bool kIsKMajor>
struct OperandTile {
  static constexpr bool kKMajor = kIsKMajor;
  static constexpr int kLineLength = 128 / kElementSize;
  // A panel is one line wide.
  static constexpr int kPanels = kKMajor ? BLOCK_K / kLineLength : (kRows + 63) / 64;
  static constexpr int kLines = kKMajor ? kRows : BLOCK_K;
  static constexpr int kPanelBytes = kLines * 128;
  static constexpr int kBytes = kPanels * kPanelBytes;

  // The offset of a row that is a multiple of 64, and that of the `slice`th 32 bytes of k.
  static INLINE constexpr u32 RowOffset(int row) {
    return kKMajor ? row * 128 : row / 64 * kPanelBytes;
  }
  static INLINE constexpr u32 SliceOffset(int slice) {
    return kKMajor ? slice / 4 * kPanelBytes + slice % 4 * 32 : slice * 16 * 128;
  }

  // What wgmma needs to know: the address, the distance between panels and that between groups of
  // 8 lines, all in units of 16 bytes; and that the swizzle is 128 bytes wide.
  static INLINE u64 Descriptor(u32 address, u32 offset) {
    const u32 low =
        ((address & 0x3ffff) >> 4 | (kKMajor ? 1 : kPanelBytes >> 4) << 16) + offset / 16;
    return u64{1} << 62 | u64{1024 >> 4} << 32 | low;
  }
};

using TileA = OperandTile<BLOCK_M, A_K_MAJOR>;
using TileB = OperandTile<BLOCK_N, B_K_MAJOR>;

// Each of the blocks that need the same tile loads a share of its lines for all of them.
template <class Tile>
struct TileLoader {
  INLINE void Prefetch(int row, Cursor at) const {
    UNROLL for (int panel = 0; panel < Tile::kPanels; ++panel) PrefetchBox(BoxOf(row, at, panel));
  }

  INLINE void Load(u32 tile, int row, Cursor at, u32 barrier) const {
    UNROLL for (int panel = 0; panel < Tile::kPanels; ++panel) {
      const u32 target = tile + panel * Tile::kPanelBytes + first_line * 128;
      if (!multicast) {
        LoadBox(target, BoxOf(row, at, panel), barrier);
      } else {
        MulticastBox(target, BoxOf(row, at, panel), barrier, sharers);
      }
    }
  }

  INLINE Box BoxOf(int row, Cursor at, int panel) const {
    return {map, (Tile::kKMajor ? at.k : row) + panel * Tile::kLineLength,
            (Tile::kKMajor ? row : at.k) + first_line, at.batch * batched, policy};
  }

  const TensorMap& map;
  int batched;
  u64 policy;
  bool multicast;
  int first_line;  // Of this block's share.
  u16 sharers;     // A bit for the rank of each.
};

constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;

// A position in the ring. Its `full` barrier completes when the stage's bytes have landed, and its
// `empty` barrier when every warp that reads them, in any block of the cluster, is done.
struct Stage {
  INLINE u32 a() const { return SharedMemory() + index * kStageBytes; }
  INLINE u32 b() const { return a() + TileA::kBytes; }
  INLINE u32 full() const { return SharedMemory() + pipeline.barrier_offset + index * 16; }
  INLINE u32 empty() const { return full() + 8; }

  INLINE void Advance() {
    if (++index == pipeline.stages) {
      index = 0;
      parity ^= 1;
    }
  }

  INLINE void Skip(u32 count) {
    parity ^= (index + count) / pipeline.stages % 2;
    index = (index + count) % pipeline.stages;
  }

  const Pipeline& pipeline;
  u32 index = 0;
  u32 parity = 0;
};
