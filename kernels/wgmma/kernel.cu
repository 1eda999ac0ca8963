// The persistent, warp-specialized GEMM for sm_90. Each cluster takes work tiles until none is
// left, so the loads for one overlap the stores of the one before.
//
// One producer warp fills a ring of stages through TMA. WARPS consumer warps, in warpgroups of
// four, multiply what arrives and store the results. They share each tile, or with PING_PONG take
// turns.
//
//   Barrier           Guards                  Signalled by               Awaited by
//   Stage::full       reading a stage         TMA, as the bytes land     the consumers
//   Stage::empty      refilling a stage       the cluster's consumers    the producer
//   kOrderBarrier     the tensor cores        the other warpgroup        a ping-pong warpgroup
//   kStoreBarrier     a shared store slot     its four warps             the same
//   kMainloopBarrier  stashing in the ring    all consumers              the same
//   the cluster's     stashed accumulators    all blocks that split k    the same

#include "kernels/wgmma/epilogue.cuh"
#include "kernels/wgmma/staged_store.cuh"

constexpr int kWarpgroups = WARPS / 4;
constexpr int kWarpgroupsPerTile = PING_PONG ? 1 : kWarpgroups;
constexpr int kFragments = BLOCK_M / 64 / kWarpgroupsPerTile;

// For large tiles the producer comes with three idle warps, and their warpgroup gives up its
// registers.
constexpr bool kMoveRegisters = THREADS == WARPS * 32 + 128;
constexpr int kConsumerRegisters = kWarpgroups == 3 ? 160 : kFragments * BLOCK_N > 384 ? 240 : 232;
constexpr int kProducerRegisters =
    (kWarpgroups == 3 ? 512 : 504) - kWarpgroups * kConsumerRegisters;

// For holding results back. A ping-pong group stores in its idle turns instead, and an activation
// needs the registers itself.
constexpr int kSpareRegisters = kMoveRegisters && !PING_PONG && ACTIVATION <= kRelu
                                    ? kConsumerRegisters - kFragments * BLOCK_N / 2 - 32
                                    : 0;

// A block's position in its cluster, whose blocks either multicast operands or split k.
struct ClusterCoord {
  INLINE explicit ClusterCoord(const Pipeline& p) {
    const u32 rank = RankInCluster();
    const u32 size = CLUSTER_SPLIT_K ? p.cluster_k : p.cluster_m * p.cluster_n;
    first_work = blockIdx.x / size;
    work_stride = gridDim.x / size;
    m = CLUSTER_SPLIT_K ? 0 : rank % p.cluster_m;
    n = CLUSTER_SPLIT_K ? 0 : rank / p.cluster_m;
  }

  int first_work, work_stride;
  int m, n;
};

// A work tile as one block of its cluster sees it.
struct BlockTile : WorkTile {
  INLINE BlockTile(const WgmmaArguments& args, const ClusterCoord& coord, int index)
      : WorkTile(CLUSTER_SPLIT_K
                     ? FindWorkTile(args.schedule, index, RankInCluster(), args.pipeline.cluster_k)
                     : FindWorkTile(args.schedule, index)),
        top(min((tile_m * args.pipeline.cluster_m + coord.m) * BLOCK_M, args.tma_a.last_tile)),
        left(min((tile_n * args.pipeline.cluster_n + coord.n) * BLOCK_N, args.tma_b.last_tile)) {}

  int top, left;
};

// The whole warp runs this, which keeps its arithmetic in uniform registers.
INLINE void Produce(const WgmmaArguments& args) {
  const Pipeline& p = args.pipeline;
  const ClusterCoord coord(p);
  MatrixLoader<TileA> a(args.a, args.tma_a, coord.n, p.cluster_n, p.cluster_m);
#if IM2COL
  Im2colLoader<TileB> b(args.b, args.conv);
#else
  MatrixLoader<TileB> b(args.b, args.tma_b, coord.m, p.cluster_m, 1);
#endif
  Stage stage(p);

  for (int index = coord.first_work; index < args.schedule.work_tiles; index += coord.work_stride) {
    const BlockTile work(args, coord, index);
    KIterator at(args.schedule, work);
    a.Seek(work.top);
    b.Seek(work.left);
    if (index == coord.first_work) AwaitEarlierKernels();
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      AwaitPhase(stage.empty(), stage.parity() ^ 1);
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

// Starts the wgmmas for one stage, from row `top` of its A tile.
INLINE void MultiplyStage(Fragment (&acc)[kFragments], const Stage& stage, int top, bool first) {
  AwaitPhase(stage.full(), stage.parity());
  BeginWgmmas();
  UNROLL for (int slice = 0; slice < BLOCK_K * kElementSize / 32; ++slice) {
    UNROLL for (int i = 0; i < kFragments; ++i) {
      const u64 a = TileA::Descriptor(stage.a() + TileA::RowOffset(top),
                                      TileA::RowOffset(i * 64) + TileA::SliceOffset(slice));
      const u64 b = TileB::Descriptor(stage.b(), TileB::SliceOffset(slice));
      Wgmma(acc[i], a, b, slice > 0 || !first);
    }
  }
  CommitWgmmas();
}

INLINE void Consume(const WgmmaArguments& args, int warp, int multicast) {
  const Pipeline& p = args.pipeline;
  const ClusterCoord coord(p);
  const int work_tiles = args.schedule.work_tiles;
  const int group = warp / 4;
  const int group_top = PING_PONG ? 0 : group * kFragments * 64;
  const int warp_top = group_top + warp % 4 * 16;
  Fragment acc[kFragments];
  StagedStore<kFragments, kSpareRegisters> staged(args, warp);
  Stage stage(p);

  for (int index = coord.first_work, turn = 0; index < work_tiles;
       index += coord.work_stride, ++turn) {
    const BlockTile work(args, coord, index);
    if (turn == 0) AwaitEarlierKernels();
    if constexpr (PING_PONG) {
      if (turn % 2 != group) {
        stage.Skip(work.steps);
        continue;
      }
      if (turn > 0) SyncBarrier(kOrderBarrier + group, 256);
    }

    if constexpr (STAGED) staged.Prepare(args.output, work.top + group_top, work.left);

    // A stage is released one step late, so that the tensor cores always have work queued.
    u32 previous = stage.empty();
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      MultiplyStage(acc, stage, group_top, step == 0);
      AwaitWgmmas<1>();
      Release(previous, step > 0 ? multicast : 0);
      previous = stage.empty();
      stage.Advance();
      if constexpr (STAGED) staged.SendHeld(/*all=*/step + 1 == work.steps);
    }
    if (PING_PONG && index + coord.work_stride < work_tiles)
      ArriveAtBarrier(kOrderBarrier + 1 - group, 256);
    AwaitWgmmas<0>();
    UNROLL for (int i = 0; i < kFragments; ++i) FenceAccumulators(acc[i]);
    Release(previous, multicast);

    Result* matrix = OutputMatrix(args.output, work.split, work.batch);
    if constexpr (CLUSTER_SPLIT_K) {  // The grid then has a cluster for each work tile.
      SyncBarrier(kMainloopBarrier, WARPS * 32);
      UNROLL for (int i = 0; i < kFragments; ++i)
          ClusterReduction::Stash(acc[i], warp_top + i * 64);
      SyncCluster();
      ClusterReduction::Store(args.output, matrix, work.top, work.left, p.cluster_k);
      break;
    }
    if constexpr (STAGED) {
      staged.Store(acc, work.top + group_top, work.left, work.batch);
    } else {
      UNROLL for (int i = 0; i < kFragments; ++i) {
        StoreDirectly(args.output, matrix, acc[i], work.top + warp_top + i * 64, work.left);
      }
    }
  }
  if constexpr (STAGED) {
    staged.SendHeld(/*all=*/true);
    AwaitBoxStores(0);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    multiply(const __grid_constant__ WgmmaArguments args) {
  // The shuffle tells the compiler that all lanes agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int multicast = CLUSTER_SPLIT_K ? 1 : args.pipeline.cluster_m * args.pipeline.cluster_n;
  if (warp == WARPS && ElectOne()) {
    PrefetchMap(args.a);
    PrefetchMap(args.b);
    if constexpr (STAGED && ALIGNED_ROWS) PrefetchMap(args.c);
  }
  if (const Stage stage(args.pipeline, threadIdx.x); threadIdx.x < args.pipeline.stages) {
    InitBarrier(stage.full(), 1);
    InitBarrier(stage.empty(), kWarpgroupsPerTile * 4 * multicast);
    PublishBarriers();
  }
  __syncthreads();
  if (multicast > 1) SyncClusterRelaxed();

  if (warp >= WARPS) {
    if constexpr (kMoveRegisters) ShrinkRegisters<kProducerRegisters>();
    if (warp == WARPS) Produce(args);
    if constexpr (CLUSTER_SPLIT_K) SyncCluster();
  } else {
    if constexpr (kMoveRegisters) GrowRegisters<kConsumerRegisters>();
    Consume(args, warp, multicast);
  }
  // No block may leave while another still reads its accumulators.
  if constexpr (CLUSTER_SPLIT_K) SyncClusterRelaxed();
}
