// The GEMM for sm_80 and later: mma.sync behind a cp.async pipeline, one block for each work tile.
//
// Every warp both loads and multiplies. Warps divide the tile WARPS_M by WARPS_N ways, and those
// left over divide each step's k. Shared memory is a ring of STAGES, guarded by one __syncthreads
// in each step: after it, the stage to multiply has landed and the one to refill has been read. The
// epilogue reuses the ring, between two more, to reduce over warps and store whole rows.

#include "kernels/cuda/output.cuh"
#include "kernels/mma/loaders.cuh"

constexpr int kWarpsK = WARPS / (WARPS_M * WARPS_N);
constexpr int kWarpRows = BLOCK_M / WARPS_M;
constexpr int kWarpColumns = BLOCK_N / WARPS_N;
constexpr int kSlice = 32 / kElementSize;  // The k of one mma.

using TileA = PaddedTile<BLOCK_M, A_K_MAJOR>;
using TileB = PaddedTile<BLOCK_N, B_K_MAJOR>;
constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;

// Of each 16 rows by 8 columns, a lane holds two columns of row lane / 4, and the same 8 rows down.
using Accumulators = float[kWarpRows / 16][kWarpColumns / 8][4];

// Loads 16 rows by one slice of k as four 8x8 matrices, in the order that mma wants for A or for B.
template <class Tile, bool kIsA>
INLINE void LoadFragment(u32 (&f)[4], u32 tile, int row, int k) {
  const int lane = threadIdx.x % 32, low = lane / 8 % 2, high = lane / 16;
  row += (kIsA ? low : high) * 8;
  k += (kIsA ? high : low) * kVector;
  if constexpr (Tile::kKMajor) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(tile + Tile::Offset(row + lane % 8, k)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(tile + Tile::Offset(row, k + lane % 8)));
  }
  if constexpr (kElementSize == 4) {
    UNROLL for (u32& x : f) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(__uint_as_float(x)));
  }
}

#ifdef MMA_INSTRUCTION

INLINE void Mma(float (&acc)[4], const u32 (&a)[4], const u32* b) {
  asm(MMA_INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

INLINE void MultiplySlice(Accumulators& acc, u32 stage, int top, int left, int k) {
  u32 a[kWarpRows / 16][4], b[4];
  UNROLL for (int i = 0; i < kWarpRows / 16; ++i) {
    LoadFragment<TileA, true>(a[i], stage, top + i * 16, k);
  }
  UNROLL for (int j = 0; j < kWarpColumns / 8; j += 2) {
    LoadFragment<TileB, false>(b, stage + TileA::kBytes, left + j * 8, k);
    UNROLL for (int i = 0; i < kWarpRows / 16; ++i) {
      Mma(acc[i][j], a[i], b);
      Mma(acc[i][j + 1], a[i], b + 2);
    }
  }
}

#else  // Strict FP32, which tensor cores cannot do.

INLINE void MultiplySlice(Accumulators& acc, u32 stage, int top, int left, int first_k) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int k = first_k; k < first_k + kSlice; k += 4) {
    float4 a[kWarpRows / 8];
    UNROLL for (int i = 0; i < kWarpRows / 8; ++i) {
      a[i] = Shared<float4>(stage + TileA::Offset(top + i * 8 + lane / 4, k));
    }
    UNROLL for (int j = 0; j < kWarpColumns / 4; ++j) {
      const int column = left + j / 2 * 8 + lane % 4 * 2 + j % 2;
      const float4 b = Shared<float4>(stage + TileA::kBytes + TileB::Offset(column, k));
      UNROLL for (int i = 0; i < kWarpRows / 8; ++i) {
        float& sum = acc[i / 2][j / 2][i % 2 * 2 + j % 2];
        sum = fmaf(a[i].w, b.w, fmaf(a[i].z, b.z, fmaf(a[i].y, b.y, fmaf(a[i].x, b.x, sum))));
      }
    }
  }
}

#endif

extern "C" __global__ void __launch_bounds__(kThreads, RESIDENT_BLOCKS)
    multiply(const __grid_constant__ MmaArguments args) {
  const Schedule& schedule = args.schedule;
  const WorkTile work = FindWorkTile(schedule, blockIdx.x);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int top = warp % WARPS_M * kWarpRows, left = warp / WARPS_M % WARPS_N * kWarpColumns;
  const int warp_k = kWarpsK > 1 ? warp / (WARPS_M * WARPS_N) : 0;
  const u32 stages = SharedMemory();

  MatrixLoader<TileA> a(args, args.a, work.tile_m * BLOCK_M, schedule.m);
  B_LOADER<TileB> b(args, args.b, work.tile_n * BLOCK_N, schedule.n);
  KIterator at(schedule, work);
  Accumulators acc = {};
  AwaitEarlierKernels();

  // Loads run STAGES - 1 steps ahead of the arithmetic, and fill the stage that it has just left.
  u32 filling = stages;
#pragma unroll 1
  for (int step = 1 - STAGES; step < work.steps; ++step) {
    const u32 next =
        filling == stages + (STAGES - 1) * kStageBytes ? stages : filling + kStageBytes;
    const bool loading = step + STAGES - 1 < work.steps;
    AwaitCopies<STAGES - 2>();
    __syncthreads();
    if (loading) {
      a.Start(filling, at);
      b.Start(filling + TileA::kBytes, at);
      at.Advance(schedule);
    }
    CommitCopies();
    if (step >= 0) {
      UNROLL for (int first = 0; first < BLOCK_K; first += kWarpsK * kSlice) {
        const int k = first + warp_k * kSlice;
        if (BLOCK_K % (kWarpsK * kSlice) == 0 || k < BLOCK_K)
          MultiplySlice(acc, next, top, left, k);
      }
    }
    if (loading) b.Finish(filling + TileA::kBytes);
    filling = next;
  }

  // The stages make room for the accumulators, so that whole rows can be stored.
  using Tile = ReductionTile<BLOCK_M, BLOCK_N>;
  __syncthreads();
  UNROLL for (int i = 0; i < kWarpRows / 8; ++i) {
    UNROLL for (int j = 0; j < kWarpColumns / 8; ++j) {
      const u32 offset = Tile::Offset(top + i * 8 + lane / 4, left + j * 8 + lane % 4 * 2);
      const float* pair = &acc[i / 2][j][i % 2 * 2];
      Shared<float2>(stages + warp_k * Tile::kBytes + offset) = {pair[0], pair[1]};
    }
  }
  __syncthreads();
  Tile::AddAndStore<kWarpsK>(
      args.output, OutputMatrix(args.output, work.split, work.batch), work.tile_m * BLOCK_M,
      work.tile_n * BLOCK_N, kWarpsK, threadIdx.x, kThreads,
      [&](int part, u32 offset) { return Shared<float4>(stages + part * Tile::kBytes + offset); });
}
