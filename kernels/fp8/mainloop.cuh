// The main loop for FP8 operands.
//
// The tensor cores keep fewer bits of a sum than FP32 has. So with PROMOTE they add up only one
// stage, which is 128 of k, and ordinary instructions add that to the total. With BLOCK_SCALES,
// that is also where the stage's scales apply. Meanwhile another warpgroup has the tensor cores.
// Other scales apply once, to the total, and come with a tile's last stage.

#pragma once

#include "kernels/fp8/scales.cuh"
#include "kernels/wgmma/mainloop.cuh"

class Fp8Mainloop : public PlainMainloop {
 public:
  static constexpr bool kAsynchronous = !PROMOTE;
  static constexpr bool kHasExtras = true;

  INLINE explicit Fp8Mainloop(const Fp8Arguments& args)
      : args_(args), scales_(KeepInRegister(SharedMemory() + args.scales_offset)) {}

  INLINE ScaleLoader ExtrasLoader() const { return {args_, scales_}; }

  INLINE void Begin(const BlockTile& work, int top) {
    row_ = LaneScales::FirstRow(top) + ScalesA::Skew(work.top);
    // As KeepInRegister() does, for a value that differs from lane to lane.
    if constexpr (BLOCK_SCALES) row_ = __shfl_sync(~0u, row_, threadIdx.x % 32);
  }

  using PlainMainloop::Multiply;  // Without PROMOTE.

  template <class Meanwhile>
  INLINE void Multiply(Fragment (&acc)[kFragments], const Stage& stage, int top, bool first,
                       Meanwhile meanwhile) const {
    Fragment partial;
    LaneScales scales;
    UNROLL for (int fragment = 0; fragment < kFragments; ++fragment) {
      BeginWgmmas();
      UNROLL for (int slice = 0; slice < kSlices; ++slice) {
        MultiplySlice(partial, stage, top, fragment * 64, slice, slice > 0);
      }
      CommitWgmmas();
      // The scales are read here, where the warps would otherwise only wait. Before or among the
      // wgmmas, the reads would delay them.
      if (BLOCK_SCALES && fragment == 0) scales.Read(ScalesOf(stage.index()), row_);
      meanwhile(fragment);
      AwaitWgmmas<0>();
      FenceAccumulators(partial);
      UNROLL for (int i = 0; i < BLOCK_N / 2; ++i) {
        const float scale = BLOCK_SCALES ? scales.Of(fragment, i) : 1.f;
        acc[fragment][i] = first ? partial[i] * scale : acc[fragment][i] + partial[i] * scale;
      }
      // If these additions were deferred past the next wgmmas, they would need a second `partial`.
      FenceAccumulators(acc[fragment]);
    }
  }

  INLINE void Finish(Fragment (&acc)[kFragments], const Stage& next, int top) const {
    if constexpr (!PROMOTE) PlainMainloop::Finish(acc, next, top);
    if constexpr (!BLOCK_SCALES) {
      LaneScales scales;
      scales.Read(ScalesOf(next.previous_index()), row_);
      UNROLL for (int fragment = 0; fragment < kFragments; ++fragment) {
        UNROLL for (int i = 0; i < BLOCK_N / 2; ++i) acc[fragment][i] *= scales.Of(fragment, i);
      }
    }
  }

 private:
  INLINE u32 ScalesOf(u32 stage) const { return scales_ + stage * kStageScaleBytes; }

  const Fp8Arguments& args_;
  const u32 scales_;
  u32 row_ = 0;
};
