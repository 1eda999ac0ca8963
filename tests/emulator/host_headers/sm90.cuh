// Stands in for kernels/cuda/sm90.cuh. An instruction that is `.aligned` there joins the warp here.

#pragma once

#include "kernels/cuda/common.cuh"

INLINE u32 RankInCluster() { return emulator::Here().rank; }
INLINE float4 LoadFromBlock(u32 rank, u32 address) {
  return *static_cast<float4*>(emulator::SharedAt(rank, address));
}
INLINE void SyncCluster() { emulator::SyncWholeCluster(); }
INLINE void SyncClusterRelaxed() { emulator::SyncWholeCluster(); }

INLINE void SyncBarrier(int id, int threads) { emulator::ArriveAtNamedBarrier(id, threads, true); }
INLINE void ArriveAtBarrier(int id, int threads) {
  emulator::ArriveAtNamedBarrier(id, threads, false);
  __syncwarp();
}

INLINE void InitBarrier(u32 barrier, int arrivals) { emulator::InitMbarrier(barrier, arrivals); }
INLINE void PublishBarriers() {}
INLINE void ArriveInBlockIf(bool condition, u32 rank, u32 barrier) {
  if (condition) emulator::UpdateMbarrier(rank, barrier, -1, 0);
}
INLINE void ArriveIf(bool condition, u32 barrier) {
  ArriveInBlockIf(condition, RankInCluster(), barrier);
}
INLINE void ArriveExpecting(u32 barrier, u32 bytes) {
  emulator::UpdateMbarrier(RankInCluster(), barrier, -1, bytes);
}
INLINE void SendToBlock(u32 rank, u32 address, u32 value, u32 barrier) {
  *static_cast<u32*>(emulator::SharedAt(rank, address)) = value;
  ArriveInBlockIf(true, rank, barrier);
}
INLINE void AwaitPhase(u32 barrier, u32 parity) { emulator::AwaitMbarrier(barrier, parity); }

INLINE bool ElectOne() {
  __syncwarp();
  return threadIdx.x % 32 == 0;
}

INLINE void CopyFloat(u32 target, const float* source) { emulator::StartCopy(target, source); }
INLINE void ArriveWhenCopied(u32 barrier) { emulator::ArriveAfterCopies(barrier); }

INLINE void CopyVectors(u32 target, const float* source, u32 bytes, u32 barrier) {
  emulator::UpdateMbarrier(RankInCluster(), barrier, 0, bytes);
  emulator::StartBulkCopy(target, source, bytes, barrier);
}

INLINE void PrefetchMap(const TensorMap&) {}
INLINE u64 CachePolicy(bool) { return 0; }

struct Box : emulator::BoxAt {
  Box(const TensorMap& map, int x, int y, int z) : BoxAt{&map, x, y, z} {}
};

INLINE void LoadBox(u32 target, const Box& box, u64, u32 barrier) {
  emulator::StartLoad(RankInCluster(), target, box, barrier);
}
INLINE void MulticastBox(u32 target, const Box& box, u64, u32 barrier, u16 ranks) {
  for (int rank = 0; rank < 16; ++rank) {
    if (ranks >> rank & 1) emulator::StartLoad(rank, target, box, barrier);
  }
}
void LoadIm2col(u32 target, const Box& box, int image, u32 offset, u32 barrier);

INLINE void StoreBox(u32 source, const Box& box) { emulator::StartStore(source, box); }
INLINE void StoreNoBox() { emulator::StartStore(0, {}); }
INLINE void AwaitBoxStores(int pending) { emulator::AwaitStores(pending); }
INLINE void FenceSharedWrites() {}

template <bool kTransposed>
INLINE void StoreMatrices(u32 row_address, const u32 (&pairs)[4]) {
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix) {
    for (int half = 0; half < 2; ++half) {
      const int row = lane / 4, column = lane % 4 * 2 + half;
      const u32 line = __shfl_sync(~0u, row_address, matrix * 8 + (kTransposed ? column : row));
      Shared<u16>(line + (kTransposed ? row : column) * 2) = pairs[matrix] >> 16 * half;
    }
  }
}

template <int kCount>
INLINE void GrowRegisters() {}
template <int kCount>
INLINE void ShrinkRegisters() {}

INLINE void BeginWgmmas() { __syncwarp(); }
INLINE void CommitWgmmas() { emulator::CommitWgmmaGroup(); }
template <int kPending>
INLINE void AwaitWgmmas() {
  emulator::AwaitWgmmaGroups(kPending);
}
INLINE void Wgmma(float (&acc)[BLOCK_N / 2], u64 a, u64 b, u32 accumulate) {
  emulator::StartWgmma(WGMMA_INSTRUCTION, acc, a, b, accumulate);
}
INLINE void FenceAccumulators(float (&)[BLOCK_N / 2]) {}
