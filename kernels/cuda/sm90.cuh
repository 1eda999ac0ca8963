// Names for the PTX instructions that came with sm_90.

#pragma once

#include "kernels/cuda/common.cuh"

// Clusters.

INLINE u32 RankInCluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The same place in the shared memory of another block of the cluster.
INLINE u32 InBlock(u32 rank, u32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE float4 LoadFromBlock(u32 rank, u32 address) {
  float4 v;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "r"(InBlock(rank, address)));
  return v;
}

// Waits for all threads of the cluster, and sees what they wrote.
INLINE void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Only waits, which spares the cost of flushing earlier writes.
INLINE void SyncClusterRelaxed() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Named barriers, for some of a block's warps.

INLINE void SyncBarrier(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

INLINE void ArriveAtBarrier(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// mbarriers, which lie in shared memory and count arrivals and bytes.

INLINE void InitBarrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INLINE void PublishBarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Has no branch, since it sits between wgmmas.
INLINE void ArriveInBlockIf(bool condition, u32 rank, u32 barrier) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0;\n"
      "@p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(InBlock(rank, barrier)),
      "r"(u32{condition})
      : "memory");
}

INLINE void ArriveIf(bool condition, u32 barrier) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0;\n"
      "@p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
      "r"(u32{condition})
      : "memory");
}

INLINE void ArriveExpecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Writes to the shared memory of another block, and arrives at its barrier once that has landed.
INLINE void SendToBlock(u32 rank, u32 address, u32 value, u32 barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%2], 4;\n"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
          InBlock(rank, address)),
      "r"(value), "r"(InBlock(rank, barrier))
      : "memory");
}

INLINE void AwaitPhase(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// True in one lane of the warp. Unlike a test of the lane's number, it lets the compiler keep the
// operands of what follows in uniform registers.
INLINE bool ElectOne() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Starts to copy one float. It needs none of the alignment that TMA does.
INLINE void CopyFloat(u32 target, const float* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(source) : "memory");
}

// Arrives once this thread's copies have landed. Without `noinc` the barrier would not have to
// expect that, but compute-sanitizer then loses count.
INLINE void ArriveWhenCopied(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// The tensor memory accelerator. Coordinates go from the innermost dimension outwards.

// Starts to copy floats, four at a time, and keeps the barrier's current phase from completing
// until they have landed.
INLINE void CopyVectors(u32 target, const float* source, u32 bytes, u32 barrier) {
  asm volatile(
      "mbarrier.expect_tx.shared::cta.b64 [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

INLINE void PrefetchMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// How L2 is to treat what a load brings in. The default has to be spelled out: with createpolicy's
// evict_normal, tiles that several blocks read take up to twice as long.
INLINE u64 CachePolicy(bool evict_first) {
  u64 policy = u64{1} << 60;
  if (evict_first) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// A box of one tensor.
struct Box {
  const TensorMap& map;
  int x, y, z;
};

INLINE void LoadBox(u32 target, const Box& box, u64 policy, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(target),
      "l"(&box.map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier), "l"(policy)
      : "memory");
}

// Writes the box, and signals the barrier, in each block whose bit is set in `ranks`.
INLINE void MulticastBox(u32 target, const Box& box, u64 policy, u32 barrier, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(target),
      "l"(&box.map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier), "h"(ranks), "l"(policy)
      : "memory");
}

// Loads channels from `box.x` on, of successive filter windows over NHWC images. The first has its
// corner at (`box.y`, `box.z`) in `image`. Of each it reads the pixel that lies `offset` (y << 16 |
// x) in.
INLINE void LoadIm2col(u32 target, const Box& box, int image, u32 offset, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(target),
      "l"(&box.map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(image), "r"(barrier),
      "h"(static_cast<u16>(offset)), "h"(static_cast<u16>(offset >> 16))
      : "memory");
}

INLINE void StoreBox(u32 source, const Box& box) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];\n"
      "cp.async.bulk.commit_group;" ::"r"(source),
      "l"(&box.map), "r"(box.x), "r"(box.y), "r"(box.z)
      : "memory");
}

// Counts as a store for AwaitBoxStores.
INLINE void StoreNoBox() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until no more than `pending` of this thread's stores still read shared memory.
INLINE void AwaitBoxStores(int pending) {
  if (pending >= 3) {
    asm volatile("cp.async.bulk.wait_group.read 3;" ::: "memory");
  } else if (pending >= 1) {
    asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
  } else {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
}

// Makes this thread's writes to shared memory visible to StoreBox and Wgmma.
INLINE void FenceSharedWrites() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Stores four 8x8 matrices of 16-bit elements. Each lane names one row.
template <bool kTransposed>
INLINE void StoreMatrices(u32 row_address, const u32 (&pairs)[4]) {
  if constexpr (kTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
        : "memory");
  } else {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
        : "memory");
  }
}

// Warpgroups.

template <int kCount>
INLINE void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
INLINE void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

INLINE void BeginWgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void CommitWgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
INLINE void AwaitWgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Multiplies 64 rows by BLOCK_N columns over 32 bytes of k. The instruction lists every register,
// so the host spells it out: WGMMA_INSTRUCTION takes a, b and p, then WGMMA_ACCUMULATORS from %3
// on.
INLINE void Wgmma(float (&acc)[BLOCK_N / 2], u64 a, u64 b, u32 accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0;\n" WGMMA_INSTRUCTION "; }"
               : "+l"(a), "+l"(b), "+r"(accumulate), WGMMA_ACCUMULATORS(acc));
}

// Keeps the compiler from reading `acc` before this point.
INLINE void FenceAccumulators(float (&acc)[BLOCK_N / 2]) {
  asm volatile("" : WGMMA_ACCUMULATORS(acc)::"memory");
}
