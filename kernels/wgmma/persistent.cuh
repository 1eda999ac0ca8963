// The persistent, warp-specialized GEMM for sm_90. Each cluster takes work tiles until none is
// left, so the loads for one overlap the stores of the one before.
//
// One producer warp fills a ring of stages through TMA. WARPS consumer warps, in warpgroups of
// four, multiply what arrives and store the results. They share each tile, or with PING_PONG take
// turns. A family's kernel is this with a scheduler (see DenseScheduler), and a main loop (see
// PlainMainloop).
//
//   Barrier           Guards                  Signalled by               Awaited by
//   Stage::full       reading a stage         TMA, as the bytes land     the consumers
//   Stage::empty      refilling a stage       the cluster's consumers    the producer
//   kOrderBarrier     the tensor cores        the other warpgroup        a ping-pong warpgroup
//   kStoreBarrier     a shared store slot     its four warps             the same
//   kMainloopBarrier  stashing in the ring    all consumers              the same
//   the cluster's     stashed accumulators    all blocks that split k    the same

#pragma once

#include "kernels/wgmma/mainloop.cuh"
#include "kernels/wgmma/staged_store.cuh"

// For large tiles the producer comes with three idle warps, and their warpgroup gives up its
// registers.
constexpr bool kMoveRegisters = THREADS == WARPS * 32 + 128;
constexpr int kConsumerRegisters = kWarpgroups == 3 ? 160 : kFragments * BLOCK_N > 384 ? 240 : 232;
constexpr int kProducerRegisters =
    (kWarpgroups == 3 ? 512 : 504) - kWarpgroups * kConsumerRegisters;

// For holding results back. A ping-pong group stores in its idle turns instead, and an activation
// needs the registers itself.
template <class Mainloop>
constexpr int kSpareRegisters =
    kMoveRegisters && !PING_PONG && ACTIVATION <= kRelu
        ? kConsumerRegisters - kFragments * BLOCK_N / 2 - Mainloop::kRegisters - 32
        : 0;

// The whole warp runs this, which keeps its arithmetic in uniform registers.
template <class Scheduler, class Mainloop>
INLINE void Produce(const WgmmaArguments& args, Scheduler scheduler, const Mainloop& mainloop) {
  const Pipeline& p = args.pipeline;
  const ClusterCoord coord(p);
  MatrixLoader<TileA> a(args.a, args.tma_a, coord.n, p.cluster_n, p.cluster_m);
#if IM2COL
  Im2colLoader<TileB> b(args.b, args.conv);
#else
  MatrixLoader<TileB> b(args.b, args.tma_b, coord.m, p.cluster_m, 1);
#endif
  Stage stage(p);

  for (int index = coord.first_work; index < scheduler.WorkTiles(args);
       index += coord.work_stride) {
    const auto work = scheduler.Find(args, coord, index);
    KIterator at = work.Start(args.schedule);
    a.Seek(work.top);
    b.Seek(work.left);
    if (index == coord.first_work) AwaitEarlierKernels();
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      AwaitPhase(stage.empty(), stage.parity() ^ 1);
      mainloop.Load(args.schedule, work, at, stage, /*last=*/step + 1 == work.steps);
      if (ElectOne()) {
        ArriveExpecting(stage.full(), p.load_bytes);
        a.Load(stage.a(), at, stage.full());
        b.Load(stage.b(), at, stage.full());
      }
      at.Advance(args.schedule);
      stage.Advance();
    }
  }

  // A release that reaches a block after it has left is a fault, and SyncClusterRelaxed would not
  // wait for one that is under way. With the last of them, all that this block multicast has landed
  // too.
  if (CLUSTER_SPLIT_K || p.cluster_m * p.cluster_n == 1) return;
#pragma unroll 1
  for (int i = 0; i < p.stages; ++i, stage.Advance()) AwaitPhase(stage.empty(), stage.parity() ^ 1);
}

// Tells each of the `blocks` that load into this one's stage that the warp is done with it.
INLINE void Release(u32 empty, u32 blocks) {
  const u32 lane = threadIdx.x % 32;
  ArriveInBlockIf(lane < blocks, CLUSTER_SPLIT_K ? RankInCluster() : lane, empty);
}

// For a warpgroup that has no rows in a tile. It leaves the tensor cores to the others.
INLINE void PassOver(Stage& stage, int steps, int multicast) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step, stage.Advance()) {
    AwaitPhase(stage.full(), stage.parity());
    __syncwarp();
    Release(stage.empty(), multicast);
  }
}

template <class Scheduler, class Mainloop>
INLINE void Consume(const WgmmaArguments& args, Scheduler scheduler, Mainloop mainloop, int warp,
                    int multicast) {
  const Pipeline& p = args.pipeline;
  const ClusterCoord coord(p);
  const int work_tiles = scheduler.WorkTiles(args);
  const int group = warp / 4;
  const int group_top = PING_PONG ? 0 : group * kFragments * 64;
  const int warp_top = group_top + warp % 4 * 16;
  Fragment acc[kFragments];
  StagedStore<kSpareRegisters<Mainloop>, Scheduler::kClipsRows> staged(args, warp);
  Stage stage(p);

  for (int index = coord.first_work, turn = 0; index < work_tiles;
       index += coord.work_stride, ++turn) {
    const auto work = scheduler.Find(args, coord, index);
    const Output& output = work.Clip(args.output);
    if (turn == 0) AwaitEarlierKernels();
    if constexpr (PING_PONG) {
      if (turn % 2 != group) {
        stage.Skip(work.steps);
        continue;
      }
      if (turn > 0) SyncBarrier(kOrderBarrier + group, 256);
    } else if constexpr (Scheduler::kClipsRows && !SWAP_OPERANDS) {
      if (work.top + group_top >= output.m) {
        PassOver(stage, work.steps, multicast);
        continue;
      }
    }

    if constexpr (STAGED) staged.Prepare(output, work.top + group_top, work.left);

    mainloop.Begin(acc, work);
    u32 previous = stage.empty();
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      AwaitPhase(stage.full(), stage.parity());
      work.Mask(stage, step);
      mainloop.Multiply(acc, stage, group_top, step == 0);
      if constexpr (Mainloop::kAsynchronous) {  // One step late, so the tensor cores never idle.
        Release(previous, step > 0 ? multicast : 0);
      } else {
        Release(stage.empty(), step + 1 < work.steps ? multicast : 0);
      }
      previous = stage.empty();
      stage.Advance();
      if constexpr (STAGED) staged.SendHeld(/*all=*/step + 1 == work.steps);
    }
    if (PING_PONG && index + coord.work_stride < work_tiles)
      ArriveAtBarrier(kOrderBarrier + 1 - group, 256);
    mainloop.Finish(acc, stage, group_top);
    Release(previous, multicast);

    Result* matrix = OutputMatrix(args.output, work.split, work.output_batch());
    if constexpr (CLUSTER_SPLIT_K) {  // The grid then has a cluster for each work tile.
      SyncBarrier(kMainloopBarrier, WARPS * 32);
      UNROLL for (int i = 0; i < kFragments; ++i)
          ClusterReduction::Stash(acc[i], warp_top + i * 64);
      SyncCluster();
      ClusterReduction::Store(output, matrix, work.top, work.left, p.cluster_k);
      break;
    }
    if constexpr (STAGED) {
      staged.Store(acc, {work.top + group_top, work.left, work.output_batch(), output.m});
    } else {
      UNROLL for (int i = 0; i < kFragments; ++i) {
        StoreDirectly(output, matrix, acc[i], work.top + warp_top + i * 64, work.left);
      }
    }
  }
  if constexpr (STAGED) {
    staged.SendHeld(/*all=*/true);
    AwaitBoxStores(0);
  }
}

template <class Scheduler, class Mainloop>
INLINE void RunPersistent(const WgmmaArguments& args, const Scheduler& scheduler,
                          const Mainloop& mainloop) {
  // The shuffle tells the compiler that all lanes agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int multicast = CLUSTER_SPLIT_K ? 1 : args.pipeline.cluster_m * args.pipeline.cluster_n;
  if (warp == WARPS && ElectOne()) {
    PrefetchMap(args.a);
    PrefetchMap(args.b);
    if constexpr (STAGED && ALIGNED_ROWS) PrefetchMap(args.c);
  }
  if (const Stage stage(args.pipeline, threadIdx.x); threadIdx.x < args.pipeline.stages) {
    InitBarrier(stage.full(), 1 + Mainloop::kArrivals);
    InitBarrier(stage.empty(), kWarpgroupsPerTile * 4 * multicast);
    PublishBarriers();
  }
  scheduler.Prepare(args);
  __syncthreads();
  if (multicast > 1) SyncClusterRelaxed();

  if (warp >= WARPS) {
    if constexpr (kMoveRegisters) ShrinkRegisters<kProducerRegisters>();
    if (warp == WARPS) Produce(args, scheduler, mainloop);
    if constexpr (CLUSTER_SPLIT_K) SyncCluster();
  } else {
    if constexpr (kMoveRegisters) GrowRegisters<kConsumerRegisters>();
    Consume(args, scheduler, mainloop, warp, multicast);
  }
  // No block may leave while another still reads its accumulators.
  if constexpr (CLUSTER_SPLIT_K) SyncClusterRelaxed();
}
