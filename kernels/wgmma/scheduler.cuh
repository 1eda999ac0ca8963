// Which part of the GEMM a work tile's index stands for.

#pragma once

#include "kernels/wgmma/pipeline.cuh"

// A block's position in its cluster, whose blocks either multicast operands or split k.
struct ClusterCoord {
  INLINE explicit ClusterCoord(const Pipeline& p) {
    const u32 rank = RankInCluster();
    m = CLUSTER_SPLIT_K ? 0 : rank % p.cluster_m;
    n = CLUSTER_SPLIT_K ? 0 : rank / p.cluster_m;
  }

  int m, n;
};

// A work tile as one block of its cluster sees it. Another scheduler's tiles may hide its methods.
struct BlockTile : WorkTile {
  INLINE BlockTile(const WgmmaArguments& args, const ClusterCoord& coord, const WorkTile& work)
      : WorkTile(work),
        top(min((tile_m * args.pipeline.cluster_m + coord.m) * BLOCK_M, args.tma_a.last_tile)),
        left(min((tile_n * args.pipeline.cluster_n + coord.n) * BLOCK_N, args.tma_b.last_tile)) {}

  INLINE KIterator Start(const Schedule& schedule) const { return {schedule, *this}; }

  // Lets the consumers change a full stage before they multiply it.
  INLINE void Mask(const Stage&, int /*step*/) const {}

  // The part of the output that the tile may write to.
  INLINE const Output& Clip(const Output& output) const { return output; }
  INLINE int output_batch() const { return batch; }

  int top, left;
};

// For a GEMM whose tiles the host has counted. Each thread has a copy.
struct DenseScheduler {
  // Whether a tile's Clip() may leave out rows.
  static constexpr bool kClipsRows = false;

  // All threads of the block call this, before a __syncthreads.
  INLINE void Prepare(const WgmmaArguments&) const {}

  INLINE int WorkTiles(const WgmmaArguments& args) const { return args.schedule.work_tiles; }

  // `index` grows from call to call.
  INLINE BlockTile Find(const WgmmaArguments& args, const ClusterCoord& coord, int index) const {
    return {args, coord,
            CLUSTER_SPLIT_K
                ? FindWorkTile(args.schedule, index, RankInCluster(), args.pipeline.cluster_k)
                : FindWorkTile(args.schedule, index)};
  }
};
