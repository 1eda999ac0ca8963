// What a producer warp does: it fills each stage as the consumers release it.

#pragma once

#include "kernels/wgmma/scheduler.cuh"
#include "kernels/wgmma/tile_queue.cuh"

// Has TMA fill a stage with its tiles of A and B, and arrives once at Stage::full.
class OperandLoader {
 public:
  INLINE OperandLoader(const WgmmaArguments& args, const ClusterCoord& coord)
      : bytes_(args.pipeline.load_bytes),
        a_(args.a, args.tma_a, coord.n, args.pipeline.cluster_n, args.pipeline.cluster_m),
#if IM2COL
        b_(args.b, args.conv) {
#else
        b_(args.b, args.tma_b, coord.m, args.pipeline.cluster_m, 1){
#endif
  }

  INLINE void Seek(const BlockTile& work) {
    a_.Seek(work.top);
    b_.Seek(work.left);
  }

  INLINE void Load(const Stage& stage, KIterator at, bool /*last*/) const {
    if (!ElectOne()) return;
    ArriveExpecting(stage.full(), bytes_);
    a_.Load(stage.a(), at, stage.full());
    b_.Load(stage.b(), at, stage.full());
  }

 private:
  const int bytes_;
  MatrixLoader<TileA> a_;
#if IM2COL
  Im2colLoader<TileB> b_;
#else
  MatrixLoader<TileB> b_;
#endif
};

// The whole warp runs this, which keeps its arithmetic in uniform registers. One of a block's
// producers also claims the tiles.
template <bool kClaims, class Scheduler, class Loader>
INLINE void Produce(const WgmmaArguments& args, Scheduler scheduler, Loader loader) {
  const Pipeline& p = args.pipeline;
  const ClusterCoord coord(p);
  Stage stage(p);

  for (TileQueue tiles(args, scheduler.WorkTiles(args)); !tiles.done(); tiles.Advance()) {
    const auto work = scheduler.Find(args, coord, tiles.index());
    KIterator at = work.Start(args.schedule);
    loader.Seek(work);
    if (tiles.turn() == 0) AwaitEarlierKernels();
    const u32 claim = kClaims ? tiles.Claim() : 0;
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      AwaitPhase(stage.empty(), stage.parity() ^ 1);
      loader.Load(stage, at, /*last=*/step + 1 == work.steps);
      at.Advance(args.schedule);
      stage.Advance();
    }
    if constexpr (kClaims) tiles.Publish(claim);
  }

  // A release that reaches a block after it has left is a fault, and SyncClusterRelaxed would not
  // wait for one that is under way. With the last of them, all that this block multicast has landed
  // too.
  if (CLUSTER_SPLIT_K || p.cluster_m * p.cluster_n == 1) return;
#pragma unroll 1
  for (int i = 0; i < p.stages; ++i, stage.Advance()) AwaitPhase(stage.empty(), stage.parity() ^ 1);
}
