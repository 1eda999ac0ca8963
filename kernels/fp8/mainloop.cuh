// The main loop for FP8 operands.
//
// The tensor cores keep fewer bits of a sum than FP32 has. So with PROMOTE they add up only one
// stage, which is 128 of k, and ordinary instructions add that to the total. With BLOCK_SCALES,
// that is also where the stage's scales apply. Meanwhile another warpgroup has the tensor cores.
// Other scales apply once, to the total, and come with a tile's last stage.

#pragma once

#include "kernels/fp8/scales.cuh"
#include "kernels/wgmma/mainloop.cuh"

class Fp8Mainloop {
 public:
  static constexpr bool kAsynchronous = !PROMOTE;
  static constexpr int kRegisters = PROMOTE * BLOCK_N / 2 + BLOCK_SCALES * LaneScales::kRegisters;
  // One for each lane. Those of the lanes that copy nothing are made together, which is cheaper.
  static constexpr int kArrivals = 32;

  INLINE explicit Fp8Mainloop(const Fp8Arguments& args)
      : args_(args), scales_(Keep(SharedMemory() + args.scales_offset)) {}

  INLINE void Load(const Schedule& schedule, const BlockTile& work, KIterator at,
                   const Stage& stage, bool last) const {
    const u32 target = ScalesOf(stage.index()), full = stage.full();
    int lanes = 0;
    if (BLOCK_SCALES || last) {
      const int k = BLOCK_SCALES ? at.k : 0;
      ScalesA::Load(target, args_.a, work.batch, k, work.top, schedule.m, full);
      ScalesB::Load(target + ScalesA::kBytes, args_.b, work.batch, k, work.left, schedule.n, full);
      lanes = max(ScalesA::CopyingLanes(args_.a, schedule.m),
                  ScalesB::CopyingLanes(args_.b, schedule.n));
      if (threadIdx.x % 32 < lanes) ArriveWhenCopied(full);
      __syncwarp();
    }
    if (lanes < kArrivals && ElectOne()) Arrive(full, kArrivals - lanes);
  }

  INLINE void Begin(Fragment (&acc)[kFragments], const BlockTile& work) {
    skew_ = ScalesA::Skew(work.top);
    if constexpr (PROMOTE) ForEach([&](int fragment, int i) { acc[fragment][i] = 0; });
  }

  INLINE void Multiply(Fragment (&acc)[kFragments], const Stage& stage, int top, bool first) const {
    if constexpr (!PROMOTE) {
      PlainMainloop().Multiply(acc, stage, top, first);
    } else {
      Promote(acc, stage, top);
    }
  }

  INLINE void Finish(Fragment (&acc)[kFragments], const Stage& next, int top) const {
    if constexpr (!PROMOTE) PlainMainloop().Finish(acc, next, top);
    if constexpr (!BLOCK_SCALES) {
      LaneScales scales;
      scales.Read(ScalesOf(next.previous_index()), top);
      ForEach([&](int fragment, int i) { acc[fragment][i] *= scales.Of(fragment, i); });
      __syncwarp();  // One lane releases the stage for all.
    }
  }

 private:
  template <class Visit>
  static INLINE void ForEach(Visit visit) {
    UNROLL for (int fragment = 0; fragment < kFragments; ++fragment) {
      UNROLL for (int i = 0; i < BLOCK_N / 2; ++i) visit(fragment, i);
    }
  }

  INLINE void Promote(Fragment (&acc)[kFragments], const Stage& stage, int top) const {
    Fragment partial;
    LaneScales scales;
    UNROLL for (int fragment = 0; fragment < kFragments; ++fragment) {
      BeginWgmmas();
      UNROLL for (int slice = 0; slice < kSlices; ++slice) {
        MultiplySlice(partial, stage, top, fragment * 64, slice, slice > 0);
      }
      CommitWgmmas();
      // The warps have nothing else to do now. Earlier, these loads would hold up the wgmmas.
      if (BLOCK_SCALES && fragment == 0) scales.Read(ScalesOf(stage.index()), top + skew_);
      AwaitWgmmas<0>();
      if (BLOCK_SCALES && fragment == 0) __syncwarp();  // One lane releases the stage for all.
      FenceAccumulators(partial);
      UNROLL for (int i = 0; i < BLOCK_N / 2; ++i) {
        acc[fragment][i] += partial[i] * (BLOCK_SCALES ? scales.Of(fragment, i) : 1.f);
      }
      // Put off until after the next wgmmas, these would need a second `partial`.
      FenceAccumulators(acc[fragment]);
    }
  }

  INLINE u32 ScalesOf(u32 stage) const { return scales_ + stage * kStageScaleBytes; }

  const Fp8Arguments& args_;
  const u32 scales_;
  int skew_ = 0;
};
