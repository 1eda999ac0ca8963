// Dense GEMMs of 16-bit operands on sm_90, whose sums pass through an epilogue before they are
// stored. kernels/wgmma/persistent.cuh says who does what. With PING_PONG, a warpgroup does this
// while the other multiplies.

#include "kernels/fused/box_inputs.cuh"
#include "kernels/fused/column_sums.cuh"
#include "kernels/wgmma/persistent.cuh"

// Takes the place of a HeldStore. Each box's inputs are loaded while the one before is computed.
class FusedStore {
 public:
  INLINE FusedStore(const FusedArguments& args, int warp)
      : args_(args), warp_(warp), slots_(args.wgmma, warp) {}

  // Comes before the main loop, which hides the wait. `top` is the first row of the warpgroup.
  INLINE void Prepare(int top, int left) {
    UNROLL for (int i = 0; i < kFragments; ++i) PrefetchInputs(args_, TopOf(top, i), left);
    next_.Start(args_, TopOf(top, 0), left);
  }

  INLINE void Store(const Fragment (&acc)[kFragments], const Destination& to) {
    const int warp_in_tile = warp_ % (kWarpgroupsPerTile * 4);
    UNROLL for (int across = 0; across < kBoxesInFragment; ++across) {
      ColumnSums sums(args_, to.top - warp_in_tile / 4 * kFragments * 64);
      UNROLL for (int fragment = 0; fragment < kFragments; ++fragment) {
        BoxInputs inputs = next_;
        const int next = across * kFragments + fragment + 1;
        if (next < kBoxesInFragment * kFragments) {
          next_.Start(args_, TopOf(to.top, next % kFragments),
                      to.left + FirstColumn(next / kFragments));
        }
        inputs.Arrange();
        Rounded rounded[STORES];
        Compute(&acc[fragment][FirstColumn(across) / 2], inputs, TopOf(to.top, fragment), rounded,
                sums);
        UNROLL for (int i = 0; i < STORES; ++i) {
          slots_.Send(fragment * kBoxesInFragment + across, rounded[i], to,
                      i == 0 ? args_.wgmma.c : args_.more_outputs[max(i - 1, 0)]);
        }
      }
      if constexpr (SUMS_COLUMNS) sums.Store(warp_in_tile, to.left + FirstColumn(across));
    }
  }

  INLINE void SendHeld(bool /*all*/) const {}
  INLINE void Flush(const Fragment (&)[kFragments]) const {}

 private:
  // The warp's first row in a fragment.
  INLINE int TopOf(int warpgroup_top, int fragment) const {
    return warpgroup_top + fragment * 64 + warp_ % 4 * 16;
  }

  // Applies the epilogue to the lane's accumulators of one box.
  static INLINE void Compute(const float* acc, const BoxInputs& box, int top,
                             Rounded (&rounded)[STORES], ColumnSums& sums) {
    UNROLL for (int pair = 0; pair < STORE_WIDTH / 4; ++pair) {
      const int eight = pair / 2, half = pair % 2;
      Results results[2];
      UNROLL for (int second = 0; second < 2; ++second) {
        float inputs[kMaxLoads] = {};
        box.Get(eight, half, second, inputs);
        results[second] = steps::Apply(acc[pair * 2 + second], inputs);
        sums.Add(top + half * 8 + threadIdx.x % 32 / 4, eight, second, results[second].term);
      }
      UNROLL for (int i = 0; i < STORES; ++i) {
        rounded[i][pair / 4][pair % 4] = PackPair(results[0].stores[i], results[1].stores[i]);
      }
    }
  }

  const FusedArguments& args_;
  const int warp_;
  StoreRing</*kClipsRows=*/false> slots_;
  BoxInputs next_;
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    multiply(const __grid_constant__ FusedArguments args) {
  RunPersistent(args.wgmma, DenseScheduler(), PlainMainloop(),
                [&](int warp) { return FusedStore(args, warp); });
}
