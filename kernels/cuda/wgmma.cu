// The persistent Hopper GEMM. One warp feeds a ring of stages through TMA, and WARPS warps, in
// groups of four, multiply what arrives. Each cluster takes pieces of work until none is left, so
// the loads for a tile overlap the stores of the one before.

#include "wgmma_epilogue.cuh"
#include "wgmma_staged_store.cuh"

constexpr int kGroups = WARPS / 4;
constexpr int kGroupsPerTile = PING_PONG ? 1 : kGroups;
constexpr int kFragments = BLOCK_M / 64 / kGroupsPerTile;

// For large tiles the loading warp comes with three idle ones, whose group gives up its registers.
constexpr bool kMoveRegisters = THREADS == WARPS * 32 + 128;
constexpr int kGroupRegisters = kGroups == 3 ? 160 : kFragments * BLOCK_N > 384 ? 240 : 232;
constexpr int kLoaderRegisters = (kGroups == 3 ? 512 : 504) - kGroups * kGroupRegisters;

// For holding results back. A ping-pong group stores in its idle turns instead, and an activation
// needs the registers itself.
constexpr int kSpareRegisters = kMoveRegisters && !PING_PONG && ACTIVATION <= kRelu
                                    ? kGroupRegisters - kFragments * BLOCK_N / 2 - 32
                                    : 0;

// A block's place in its cluster. Those of a cluster share either operands or one sum.
struct Place {
  INLINE explicit Place(const Pipeline& p) {
    const u32 rank = RankInCluster();
    const u32 size = SUM_IN_CLUSTER ? p.cluster_k : p.cluster_m * p.cluster_n;
    first_piece = blockIdx.x / size;
    piece_stride = gridDim.x / size;
    m = SUM_IN_CLUSTER ? 0 : rank % p.cluster_m;
    n = SUM_IN_CLUSTER ? 0 : rank / p.cluster_m;
  }

  int first_piece, piece_stride;
  int m, n;
};

// A piece as one block sees it.
struct Work : Piece {
  INLINE Work(const WgmmaArguments& args, const Place& place, int index)
      : Piece(SUM_IN_CLUSTER
                  ? FindPiece(args.schedule, index, RankInCluster(), args.pipeline.cluster_k)
                  : FindPiece(args.schedule, index)),
        top(min((tile_m * args.pipeline.cluster_m + place.m) * BLOCK_M, args.feed_a.last_tile)),
        left(min((tile_n * args.pipeline.cluster_n + place.n) * BLOCK_N, args.feed_b.last_tile)) {}

  int top, left;
};

// The whole warp runs this, which keeps its arithmetic in uniform registers.
INLINE void Produce(const WgmmaArguments& args) {
  const Pipeline& p = args.pipeline;
  const Place place(p);
  MatrixLoader<TileA> a(args.a, args.feed_a, place.n, p.cluster_n, p.cluster_m);
#if WINDOW
  WindowLoader<TileB> b(args.b, args.window);
#else
  MatrixLoader<TileB> b(args.b, args.feed_b, place.m, p.cluster_m, 1);
#endif
  Stage stage(p);

  for (int index = place.first_piece; index < args.schedule.pieces; index += place.piece_stride) {
    const Work work(args, place, index);
    Cursor at(args.schedule, work);
    a.Seek(work.top);
    b.Seek(work.left);
    if (index == place.first_piece) AwaitEarlierKernels();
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

  // A release that reaches a block after it has left is a fault, and MeetCluster would not wait for
  // one that is under way. With the last of them, all that this block multicast has landed too.
  if (SUM_IN_CLUSTER || p.cluster_m * p.cluster_n == 1) return;
#pragma unroll 1
  for (int i = 0; i < p.stages; ++i, stage.Advance()) AwaitPhase(stage.empty(), stage.parity() ^ 1);
}

// Tells each of the `blocks` that load into this one's stage that the warp is done with it.
INLINE void Release(u32 empty, u32 blocks) {
  const u32 lane = threadIdx.x % 32;
  ArriveInBlockIf(lane < blocks, SUM_IN_CLUSTER ? RankInCluster() : lane, empty);
}

// Starts the wgmmas for one stage, from row `top` of its A tile.
INLINE void MultiplyStage(Fragment (&sums)[kFragments], const Stage& stage, int top, bool first) {
  AwaitPhase(stage.full(), stage.parity());
  BeginWgmmas();
  UNROLL for (int slice = 0; slice < BLOCK_K * kElementSize / 32; ++slice) {
    UNROLL for (int i = 0; i < kFragments; ++i) {
      const u64 a = TileA::Descriptor(stage.a() + TileA::RowOffset(top),
                                      TileA::RowOffset(i * 64) + TileA::SliceOffset(slice));
      const u64 b = TileB::Descriptor(stage.b(), TileB::SliceOffset(slice));
      Wgmma(sums[i], a, b, slice > 0 || !first);
    }
  }
  CommitWgmmas();
}

INLINE void Consume(const WgmmaArguments& args, int warp, int multicast) {
  const Pipeline& p = args.pipeline;
  const Place place(p);
  const int pieces = args.schedule.pieces;
  const int group = warp / 4;
  const int group_top = PING_PONG ? 0 : group * kFragments * 64;
  const int warp_top = group_top + warp % 4 * 16;
  Fragment sums[kFragments];
  StagedStore<kFragments, kSpareRegisters> staged(args, warp);
  Stage stage(p);

  for (int index = place.first_piece, turn = 0; index < pieces;
       index += place.piece_stride, ++turn) {
    const Work work(args, place, index);
    if (turn == 0) AwaitEarlierKernels();
    if constexpr (PING_PONG) {
      if (turn % 2 != group) {
        stage.Skip(work.steps);
        continue;
      }
      if (turn > 0) SyncBarrier(kTurn + group, 256);
    }

    if constexpr (STAGED) staged.Prepare(args.output, work.top + group_top, work.left);

    // A stage is released one step late, so that the tensor cores always have work queued.
    u32 previous = stage.empty();
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      MultiplyStage(sums, stage, group_top, step == 0);
      AwaitWgmmas<1>();
      Release(previous, step > 0 ? multicast : 0);
      previous = stage.empty();
      stage.Advance();
      if constexpr (STAGED) staged.SendHeld(/*all=*/step + 1 == work.steps);
    }
    if (PING_PONG && index + place.piece_stride < pieces) PassBarrier(kTurn + 1 - group, 256);
    AwaitWgmmas<0>();
    UNROLL for (int i = 0; i < kFragments; ++i) PinSums(sums[i]);
    Release(previous, multicast);

    Result* plane = Plane(args.output, work.split, work.batch);
    if constexpr (SUM_IN_CLUSTER) {  // The grid then has a cluster for each piece.
      SyncBarrier(kStagesDone, WARPS * 32);
      UNROLL for (int i = 0; i < kFragments; ++i) ClusterSum::Offer(sums[i], warp_top + i * 64);
      SyncCluster();
      ClusterSum::Store(args.output, plane, work.top, work.left, p.cluster_k);
      break;
    }
    if constexpr (STAGED) {
      staged.Store(sums, work.top + group_top, work.left, work.batch);
    } else {
      UNROLL for (int i = 0; i < kFragments; ++i) {
        StoreDirectly(args.output, plane, sums[i], work.top + warp_top + i * 64, work.left);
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
  const int multicast = SUM_IN_CLUSTER ? 1 : args.pipeline.cluster_m * args.pipeline.cluster_n;
  if (warp == WARPS && ElectOne()) {
    PrefetchMap(args.a);
    PrefetchMap(args.b);
    if constexpr (STAGED && ALIGNED_ROWS) PrefetchMap(args.c);
  }
  if (const Stage stage(args.pipeline, threadIdx.x); threadIdx.x < args.pipeline.stages) {
    InitBarrier(stage.full(), 1);
    InitBarrier(stage.empty(), kGroupsPerTile * 4 * multicast);
    PublishBarriers();
  }
  __syncthreads();
  if (multicast > 1) MeetCluster();

  if (warp >= WARPS) {
    if constexpr (kMoveRegisters) ShrinkRegisters<kLoaderRegisters>();
    if (warp == WARPS) Produce(args);
    if constexpr (SUM_IN_CLUSTER) SyncCluster();
  } else {
    if constexpr (kMoveRegisters) GrowRegisters<kGroupRegisters>();
    Consume(args, warp, multicast);
  }
  // No block may leave while another still reads its sums.
  if constexpr (SUM_IN_CLUSTER) MeetCluster();
}
