// The persistent, warp-specialized GEMM for sm_90. Each cluster takes work tiles until none is
// left, so the loads for one overlap the stores of the one before.
//
// One producer warp fills a ring of stages through TMA, and a second adds any extras. WARPS
// consumer warps, in warpgroups of four, multiply what arrives and store the results. They share
// each tile, or with PING_PONG take turns. A family's kernel is this with a scheduler (see
// DenseScheduler), and a main loop (see PlainMainloop).
//
//   Barrier           Guards                  Signalled by               Awaited by
//   Stage::full       reading a stage         the copies, as they land   the consumers
//   Stage::empty      refilling a stage       the cluster's consumers    the producers
//   a TileQueue slot  the next tile's index   the warp that claims it    all warps
//   kOrderBarrier     the tensor cores        the other warpgroup        a ping-pong warpgroup
//   kStoreBarrier     a shared store slot     its four warps             the same
//   kMainloopBarrier  stashing in the ring    all consumers              the same
//   the cluster's     stashed accumulators    all blocks that split k    the same

#pragma once

#include "kernels/wgmma/mainloop.cuh"
#include "kernels/wgmma/producer.cuh"
#include "kernels/wgmma/staged_store.cuh"

// For large tiles idle warps make the producers a whole warpgroup, which gives up its registers.
constexpr bool kMoveRegisters = THREADS == WARPS * 32 + 128;
constexpr int kConsumerRegisters = kWarpgroups == 3 ? 160 : kFragments * BLOCK_N > 384 ? 240 : 232;
constexpr int kProducerRegisters =
    (kWarpgroups == 3 ? 512 : 504) - kWarpgroups * kConsumerRegisters;

// Registers that hold results until they are stored during the next tile. A ping-pong warpgroup
// stores while it is idle instead, and an activation needs the registers itself.
constexpr int kSpareRegisters = kMoveRegisters && !PING_PONG && ACTIVATION <= kRelu
                                    ? kConsumerRegisters - kFragments * BLOCK_N / 2 - 32
                                    : 0;

// Tells each of the `blocks` that load into this one's stage that the warp is done with it. Each
// lane that reads extras also arrives for itself: racecheck does not accept that one arrives for
// all, even after a __syncwarp.
template <class Mainloop>
INLINE void Release(u32 empty, u32 blocks) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (Mainloop::kHasExtras) ArriveIf(blocks > 0, empty);
  ArriveInBlockIf(lane < blocks, CLUSTER_SPLIT_K ? RankInCluster() : lane, empty);
}

// For a warpgroup that has no rows in a tile. It leaves the tensor cores to the others.
template <class Mainloop>
INLINE void PassOver(Stage& stage, int steps, int multicast) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step, stage.Advance()) {
    AwaitPhase(stage.full(), stage.parity());
    __syncwarp();
    Release<Mainloop>(stage.empty(), multicast);
  }
}

// Takes a tile through an asynchronous main loop. Each stage is released one step late, so that the
// tensor cores never idle. Returns the last one's Stage::empty, which is left to the caller.
template <class Mainloop, class Work, class Store>
INLINE u32 RunAhead(const Mainloop& mainloop, const Work& work, Fragment (&acc)[kFragments],
                    Stage& stage, Store& staged, int top, int multicast) {
  if constexpr (STAGED) staged.Prepare(work.top + top, work.left);
  u32 previous = stage.empty();
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    AwaitPhase(stage.full(), stage.parity());
    work.Mask(stage, step);
    mainloop.Multiply(acc, stage, top, step == 0);
    Release<Mainloop>(previous, step > 0 ? multicast : 0);
    previous = stage.empty();
    stage.Advance();
    if constexpr (STAGED) staged.SendHeld(/*all=*/step + 1 == work.steps);
  }
  return previous;
}

// The same for a main loop that waits for its wgmmas. Two warpgroups keep the tensor cores busy
// only if little else comes between one's wait and its next wgmma, so all the rest is done
// meanwhile.
template <class Mainloop, class Work, class Store>
INLINE u32 RunInTurns(const Mainloop& mainloop, const Work& work, Fragment (&acc)[kFragments],
                      Stage& stage, Store& staged, int top, int multicast) {
  u32 previous;
  const auto multiply = [&](int step, bool first) {
    const bool last = step + 1 == work.steps;
    work.Mask(stage, step);
    mainloop.Multiply(acc, stage, top, first, [&](int fragment) {
      if (STAGED && first) staged.SendFragment(acc, fragment);
      if (fragment == kFragments - 1) stage.AwaitNextUnless(last);
    });
    previous = stage.empty();
    Release<Mainloop>(previous, last ? 0 : multicast);
    stage.Advance();
  };
  AwaitPhase(stage.full(), stage.parity());
  multiply(0, /*first=*/true);
  if constexpr (STAGED) staged.Prepare(work.top + top, work.left);
#pragma unroll 1
  for (int step = 1; step < work.steps; ++step) multiply(step, /*first=*/false);
  return previous;
}

template <class Scheduler, class Mainloop, class MakeStore>
INLINE void Consume(const WgmmaArguments& args, Scheduler scheduler, Mainloop mainloop,
                    MakeStore make_store, int warp, int multicast) {
  const Pipeline& p = args.pipeline;
  const ClusterCoord coord(p);
  TileQueue tiles(args, scheduler.WorkTiles(args));
  const int group = warp / 4;
  const int group_top = PING_PONG ? 0 : group * kFragments * 64;
  const int warp_top = group_top + warp % 4 * 16;
#if __CUDACC_VER_MAJOR__ == 12
  // Without a first value, this ptxas makes each wgmma wait for the one before, and warns (C7515).
  Fragment acc[kFragments] = {};
#else
  Fragment acc[kFragments];
#endif
  auto staged = make_store(warp);
  Stage stage(p);

  while (!tiles.done()) {
    const u32 turn = tiles.turn();
    const auto work = scheduler.Find(args, coord, tiles.index());
    const Output& output = work.Clip(args.output);
    if (turn == 0) AwaitEarlierKernels();
    if constexpr (PING_PONG) {
      if (turn % 2 != group) {
        stage.Skip(work.steps);
        tiles.Advance();
        continue;
      }
      if (turn > 0) SyncBarrier(kOrderBarrier + group, 256);
    } else if constexpr (Scheduler::kClipsRows && !SWAP_OPERANDS) {
      if (work.top + group_top >= output.m) {
        PassOver<Mainloop>(stage, work.steps, multicast);
        tiles.Advance();
        continue;
      }
    }

    mainloop.Begin(work, group_top);
    u32 last_stage;
    if constexpr (Mainloop::kAsynchronous) {
      last_stage = RunAhead(mainloop, work, acc, stage, staged, group_top, multicast);
    } else {
      last_stage = RunInTurns(mainloop, work, acc, stage, staged, group_top, multicast);
    }
    if constexpr (PING_PONG) ArriveAtBarrier(kOrderBarrier + 1 - group, 256);
    tiles.Advance();  // While the last wgmmas run.
    mainloop.Finish(acc, stage, group_top);
    Release<Mainloop>(last_stage, multicast);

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
    staged.Flush(acc);
    AwaitBoxStores(0);
  }
  // The other warpgroup hands over after its last tile too.
  if (PING_PONG && tiles.turn() > 0 && tiles.turn() % 2 == group) {
    SyncBarrier(kOrderBarrier + group, 256);
  }
}

// `make_store(warp)` returns what a consumer sends its 16-bit results through, such as a HeldStore.
template <class Scheduler, class Mainloop, class MakeStore>
INLINE void RunPersistent(const WgmmaArguments& args, const Scheduler& scheduler,
                          const Mainloop& mainloop, MakeStore make_store) {
  // The shuffle tells the compiler that all lanes agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int multicast = CLUSTER_SPLIT_K ? 1 : args.pipeline.cluster_m * args.pipeline.cluster_n;
  if (warp == WARPS && ElectOne()) {
    PrefetchMap(args.a);
    PrefetchMap(args.b);
    if constexpr (STAGED && ALIGNED_ROWS) PrefetchMap(args.c);
  }
  constexpr int kLanes = Mainloop::kHasExtras ? 32 : 0;
  if (const Stage stage(args.pipeline, threadIdx.x); threadIdx.x < args.pipeline.stages) {
    InitBarrier(stage.full(), 1 + kLanes);
    InitBarrier(stage.empty(), kWarpgroupsPerTile * 4 * (multicast + kLanes));
    PublishBarriers();
  }
  TileQueue::Prepare(args);
  scheduler.Prepare(args);
  __syncthreads();
  if (multicast > 1) SyncClusterRelaxed();

  if (warp >= WARPS) {
    if constexpr (kMoveRegisters) ShrinkRegisters<kProducerRegisters>();
    if (warp == WARPS) {
      Produce<CLAIMS_TILES>(args, scheduler, OperandLoader(args, ClusterCoord(args.pipeline)));
    }
    if constexpr (Mainloop::kHasExtras) {
      if (warp == WARPS + 1) Produce</*kClaims=*/false>(args, scheduler, mainloop.ExtrasLoader());
    }
    if constexpr (CLUSTER_SPLIT_K) SyncCluster();
  } else {
    if constexpr (kMoveRegisters) GrowRegisters<kConsumerRegisters>();
    Consume(args, scheduler, mainloop, make_store, warp, multicast);
  }
  // No block may leave while another still reads its accumulators.
  if constexpr (CLUSTER_SPLIT_K) SyncClusterRelaxed();
}

// The same with the store that suits the main loop.
template <class Scheduler, class Mainloop>
INLINE void RunPersistent(const WgmmaArguments& args, const Scheduler& scheduler,
                          const Mainloop& mainloop) {
  RunPersistent(args, scheduler, mainloop, [&](int warp) {
    if constexpr (Mainloop::kAsynchronous) {
      return HeldStore<kSpareRegisters, Scheduler::kClipsRows>(args, warp);
    } else {
      return LateStore<Scheduler::kClipsRows>(args, warp);
    }
  });
}
