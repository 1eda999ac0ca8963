// Brings an epilogue's inputs from global memory into the registers that match the accumulators.

#pragma once

#include "kernels/fused/steps.cuh"
#include "kernels/wgmma/store_ring.cuh"

// A lane's inputs for one box: a warp's 16 rows by STORE_WIDTH columns. What lies outside of the
// output is replaced by something inside.
class BoxInputs {
 public:
  // Only starts the loads. Nothing waits for them before Arrange().
  INLINE void Start(const FusedArguments& args, int top, int left) {
    const Output& output = args.wgmma.output;
    const int lane = threadIdx.x % 32;
    UNROLL for (int input = 0; input < kMaxLoads; ++input) {
      const u32* words = As<const u32>(args.inputs[input]);
      UNROLL for (int half = 0; half < 2; ++half) {
        const int row = min(top + half * 8 + lane / 4, output.m - 1);
        u32(&own)[kEights] = words_[input][half];
        if (LoadOf(input) == kColumn) own[0] = words[row];
        UNROLL for (int i = 0; i < kEights && LoadOf(input) == kRow && half == 0; ++i) {
          own[i] = words[min(left + i * 8, output.n - 8) / 2 + lane % 4];
        }
        // A lane's own columns are only 4 bytes side by side, so it takes 16 for its neighbors.
        UNROLL for (int i = 0; i < kEights && LoadOf(input) == kTile; i += 4) {
          const int column = min(left + (i + lane % 4) * 8, output.n - 8);
          const Vector loaded =
              *reinterpret_cast<const Vector*>(words + (i64{row} * output.n + column) / 2);
          UNROLL for (int j = 0; j < 4; ++j) own[i + j] = loaded.words[j];
        }
      }
    }
  }

  // The whole warp calls this, once, between Start() and Get().
  INLINE void Arrange() {
    UNROLL for (int input = 0; input < kMaxLoads; ++input) {
      UNROLL for (int i = 0; i < kEights && LoadOf(input) == kTile; i += 4) {
        Transpose(&words_[input][0][i]);
        Transpose(&words_[input][1][i]);
      }
    }
  }

  // For the lane's first or `second` column among the `eight`th 8, in its upper or lower row.
  INLINE void Get(int eight, int half, bool second, float (&inputs)[kMaxLoads]) const {
    UNROLL for (int input = 0; input < kMaxLoads; ++input) {
      if (LoadOf(input) == kColumn) inputs[input] = __uint_as_float(words_[input][half][0]);
      if (LoadOf(input) != kTile && LoadOf(input) != kRow) continue;
      const float2 pair = UnpackPair(words_[input][LoadOf(input) == kTile ? half : 0][eight]);
      inputs[input] = second ? pair.y : pair.x;
    }
  }

 private:
  static constexpr int kEights = STORE_WIDTH / 8;

  struct alignas(16) Vector {
    u32 words[4];
  };

  // Among the four lanes that share a row, word j of lane i becomes word i of lane j.
  static INLINE void Transpose(u32* words) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int distance = 1; distance <= 2; distance *= 2) {
      const bool is_upper = lane & distance;
      UNROLL for (int i = 0; i < 4; ++i) {
        if (i & distance) continue;
        u32 &low = words[i], &high = words[i + distance];
        const u32 received = __shfl_sync(~0u, is_upper ? low : high, lane ^ distance);
        low = is_upper ? received : low;
        high = is_upper ? high : received;
      }
    }
  }

  u32 words_[kMaxLoads][2][kEights] = {};
};

// Has L2 fetch the input tiles for 16 rows by BLOCK_N columns. The whole warp calls this.
INLINE void PrefetchInputs(const FusedArguments& args, int top, int left) {
  const Output& output = args.wgmma.output;
  const int lane = threadIdx.x % 32, row = min(top + lane % 16, output.m - 1);
  UNROLL for (int input = 0; input < kMaxLoads; ++input) {
    UNROLL for (int i = 0; i < BLOCK_N && LoadOf(input) == kTile; i += 128) {
      const int column = min(left + min(i + lane / 16 * 64, BLOCK_N - 1), output.n - 1);
      PrefetchLine(As<const OutputElement>(args.inputs[input]) + i64{row} * output.n + column);
    }
  }
}
