// The persistent Hopper GEMM. One warp feeds a ring of stages through TMA, and WARPS warps, in
// groups of four, multiply what arrives. Each cluster takes pieces of work until none is left, so
// the loads for a tile overlap the stores of the one before.

#include "wgmma_epilogue.cuh"

constexpr int kGroups = WARPS / 4;
constexpr int kGroupsPerTile = PING_PONG ? 1 : kGroups;
constexpr int kFragments = BLOCK_M / 64 / kGroupsPerTile;
constexpr int kMulticast = CLUSTER_M * CLUSTER_N;
constexpr int kCluster = kMulticast * CLUSTER_K;

// For large tiles the loading warp comes with three idle ones, whose group gives up its registers.
constexpr bool kMoveRegisters = THREADS == WARPS * 32 + 128;

// Numbered barriers. Each ping-pong group has a turn of its own.
constexpr int kStagesDone = 1;
constexpr int kTurn = 2;

// A piece as one block of the cluster sees it.
struct Work : Piece {
  INLINE Work(const Schedule& schedule, int index)
      : Piece(FindPiece<CLUSTER_K>(schedule, index, CLUSTER_K > 1 ? RankInCluster() : 0)),
        top((tile_m * CLUSTER_M + RankM()) * BLOCK_M),
        left((tile_n * CLUSTER_N + RankN()) * BLOCK_N) {}

  static INLINE int RankM() { return CLUSTER_M > 1 ? RankInCluster() % CLUSTER_M : 0; }
  static INLINE int RankN() { return CLUSTER_N > 1 ? RankInCluster() / CLUSTER_M : 0; }

  int top, left;
};

INLINE int FirstPiece() { return blockIdx.x / kCluster; }
INLINE int PieceStride() { return gridDim.x / kCluster; }

INLINE void Produce(const WgmmaArguments& args) {
  const Schedule& schedule = args.schedule;
  u16 same_rows = 0, same_columns = 0;
  UNROLL for (int n = 0; n < CLUSTER_N; ++n) same_rows |= 1 << (n * CLUSTER_M + Work::RankM());
  UNROLL for (int m = 0; m < CLUSTER_M; ++m) same_columns |= 1 << (Work::RankN() * CLUSTER_M + m);

  const TileLoader<TileA, CLUSTER_N> a = {args.a, args.a_batched, CachePolicy(args.a_streams),
                                          Work::RankN(), same_rows};
  const TileLoader<TileB, CLUSTER_M> b = {args.b, args.b_batched, CachePolicy(args.b_streams),
                                          Work::RankM(), same_columns};

  Stage stage;
  for (int index = FirstPiece(); index < schedule.pieces; index += PieceStride()) {
    const Work work(schedule, index);
    Cursor at(schedule, work);
    if (index == FirstPiece()) {
      // L2 is coherent, so it may be filled early. Tiles that need the same boxes take turns.
      Cursor ahead = at;
      int turn_a = work.tile_n, turn_b = work.tile_m;
#pragma unroll 1
      for (int step = 0; step < min(work.steps, args.prefetch_steps); ++step) {
        if (step == turn_a) a.Prefetch(work.top, ahead), turn_a += schedule.tiles_n;
        if (step == turn_b) b.Prefetch(work.left, ahead), turn_b += schedule.tiles_m;
        ahead.Advance(schedule);
      }
      AwaitEarlierKernels();
    }
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      AwaitPhase(stage.empty(), stage.parity ^ 1);
      ArriveExpecting(stage.full(), kStageBytes);
      a.Load(stage.a(), work.top, at, stage.full());
      b.Load(stage.b(), work.left, at, stage.full());
      at.Advance(schedule);
      stage.Advance();
    }
  }
}

INLINE void Release(u32 empty) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kMulticast == 1) {
    if (lane == 0) Arrive(empty);
  } else {
    if (lane < kMulticast) ArriveInBlock(lane, empty);
  }
}

// Starts the wgmmas for one stage, from row `top` of its A tile.
INLINE void MultiplyStage(Fragment (&sums)[kFragments], const Stage& stage, int top, bool first) {
  AwaitPhase(stage.full(), stage.parity);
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

INLINE void Consume(const WgmmaArguments& args, int warp) {
  const Schedule& schedule = args.schedule;
  const int group = warp / 4;
  const int group_top = PING_PONG ? 0 : group * kFragments * 64;
  const int warp_top = group_top + warp % 4 * 16;
  Fragment sums[kFragments];
  StagedStore staged(warp);
  Stage stage;

  AwaitEarlierKernels();
  for (int index = FirstPiece(), turn = 0; index < schedule.pieces;
       index += PieceStride(), ++turn) {
    const Work work(schedule, index);
    if constexpr (PING_PONG) {
      if (turn % 2 != group) {
        stage.Skip(work.steps);
        continue;
      }
      if (turn > 0) SyncBarrier(kTurn + group, 256);
    }

    // A stage is released one step late, so that the tensor cores always have work queued.
    u32 previous = 0;
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      MultiplyStage(sums, stage, group_top, step == 0);
      AwaitWgmmas<1>();
      if (step > 0) Release(previous);
      previous = stage.empty();
      stage.Advance();
    }
    if (PING_PONG && index + PieceStride() < schedule.pieces) PassBarrier(kTurn + 1 - group, 256);
    AwaitWgmmas<0>();
    UNROLL for (int i = 0; i < kFragments; ++i) PinSums(sums[i]);
    Release(previous);

    Result* plane = Plane(args.output, work.split, work.batch);
    if constexpr (CLUSTER_K > 1) {  // The grid then has a cluster for each piece.
      SyncBarrier(kStagesDone, WARPS * 32);
      UNROLL for (int i = 0; i < kFragments; ++i) ClusterSum::Offer(sums[i], warp_top + i * 64);
      SyncCluster();
      ClusterSum::Store(args.output, plane, work.top, work.left);
      break;
    }
    UNROLL for (int i = 0; i < kFragments; ++i) {
      const int top = work.top + warp_top + i * 64;
      if constexpr (STORE_SLOTS > 0) {
        staged.Store(args, sums[i], top, work.left, work.batch);
      } else {
        StoreDirectly(args.output, plane, sums[i], top, work.left);
      }
    }
  }
  if constexpr (STORE_SLOTS > 0) AwaitBoxStores<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    multiply(const __grid_constant__ WgmmaArguments args) {
  // The shuffle tells the compiler that all lanes agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp == WARPS && ElectOne()) {
    PrefetchMap(args.a);
    PrefetchMap(args.b);
    if constexpr (STORE_SLOTS > 0 && ALIGNED_ROWS) PrefetchMap(args.c);
  }
  if (threadIdx.x < STAGES) {
    const Stage stage = {threadIdx.x};
    InitBarrier(stage.full(), 1);
    InitBarrier(stage.empty(), kGroupsPerTile * 4 * kMulticast);
    PublishBarriers();
  }
  __syncthreads();
  if constexpr (kMulticast > 1) MeetCluster();

  if (warp >= WARPS) {
    if constexpr (kMoveRegisters) ShrinkRegisters<kGroups == 2 ? 24 : 32>();
    if (warp == WARPS && ElectOne()) Produce(args);
    __syncwarp();
    if constexpr (CLUSTER_K > 1) SyncCluster();
  } else {
    if constexpr (kMoveRegisters) GrowRegisters<kGroups == 2 ? 240 : 160>();
    Consume(args, warp);
  }
  // No block may leave while another can still reach into its shared memory.
  if constexpr (kCluster > 1) MeetCluster();
}
