// The scheduler for groups that each have some of the output's rows, and a B of their own.
//
// Tiles start at their group's first row. A group's last tile so reads rows of the next groups too,
// and leaves out their results.

#pragma once

#include "kernels/grouped/table.cuh"

struct GroupTile : BlockTile {
  using BlockTile::BlockTile;

  INLINE Output Clip(Output output) const {
    output.m = end_row;
    return output;
  }
  INLINE int output_batch() const { return 0; }

  int end_row;
};

class GroupScheduler {
 public:
  static constexpr bool kClipsRows = true;

  INLINE explicit GroupScheduler(const GroupedArguments& args) : table_(args) {}

  INLINE void Prepare(const WgmmaArguments& args) const {
    table_.Fill(args.output.m, kTileRows * ClusterRows(args.pipeline));
  }

  INLINE int WorkTiles(const WgmmaArguments& args) const {
    return table_.End(table_.groups() - 1).tiles * TilesAcross(args.schedule);
  }

  INLINE GroupTile Find(const WgmmaArguments& args, const ClusterCoord& coord, int index) {
    const int across = TilesAcross(args.schedule);
#pragma unroll 1
    while (table_.End(group_).tiles * across <= index) ++group_;
    const GroupEnd start = table_.Start(group_), end = table_.End(group_);

    Schedule own = args.schedule;
    (SWAP_OPERANDS ? own.tiles_n : own.tiles_m) = end.tiles - start.tiles;
    own.splits = 1;
    GroupTile work(args, coord, FindWorkTile(own, index - start.tiles * across));
    const int tile = (SWAP_OPERANDS ? work.tile_n : work.tile_m) * ClusterRows(args.pipeline) +
                     (SWAP_OPERANDS ? coord.n : coord.m);
    (SWAP_OPERANDS ? work.left : work.top) = start.offset + tile * kTileRows;
    work.batch = group_;
    work.end_row = end.offset;
    return work;
  }

 private:
  // In the output's orientation.
  static constexpr int kTileRows = SWAP_OPERANDS ? BLOCK_N : BLOCK_M;
  static INLINE int ClusterRows(const Pipeline& p) {
    return SWAP_OPERANDS ? p.cluster_n : p.cluster_m;
  }
  static INLINE int TilesAcross(const Schedule& s) { return SWAP_OPERANDS ? s.tiles_m : s.tiles_n; }

  GroupTable table_;
  int group_ = 0;
};
