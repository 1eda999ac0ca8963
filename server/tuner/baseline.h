// When a kernel is far enough ahead of its baseline, cuBLAS or cuDNN, to be served.

#ifndef KERNCACHE_SERVER_TUNER_BASELINE_H_
#define KERNCACHE_SERVER_TUNER_BASELINE_H_

#include "kernels/gemm.h"
#include "server/tuner/gpu.h"

namespace kerncache::tuner {

// Whether the baseline should run in place of a kernel with this speedup over it. A speedup of 0
// means that there is no baseline.
inline bool PreferBaseline(const Gemm& gemm, double speedup, const Gpu& gpu) {
  // A smaller speedup could turn into a loss at another clock speed. On a shared GPU, the clock
  // follows what the others do.
  const double over_cublas = gpu.time_slice() > 0 ? 1.02 : 1.01;
  // PyTorch may pick a better one of cuDNN's engines than the worker does.
  constexpr double kOverCudnn = 1.1;
  return speedup > 0 && speedup < (gemm.problem.has_matmul() ? over_cublas : kOverCudnn);
}

// Whether a kernel is still fast enough while a collective holds some multiprocessors. Here and
// below, the times are in microseconds.
inline bool KeepsUpBesideCollectives(double ours, double baseline) {
  // In a job, a short kernel has lost up to 2% more than in the tuner's benchmark.
  constexpr double kShort = 40;
  return baseline / ours >= (baseline < kShort ? 0.995 : 0.985);
}

// Whether a plan gains by its cheaper launch outside CUDA graphs, even if it takes a little longer
// on the GPU.
inline bool WinsByHostTime(const Gemm& gemm, double ours, double baseline, bool has_pdl) {
  if (!gemm.problem.has_matmul()) return false;
  // It ends sooner than the host could call cuBLAS.
  constexpr double kCublasHostTime = 12, kMostLost = 3;
  if (ours <= kCublasHostTime && ours <= baseline + kMostLost) return true;
  // Or PDL spares it the idle time before each of cuBLAS's kernels, which a graph does not have.
  // A long kernel hides the host's time anyway, and its own varies by more than that gap.
  constexpr double kGapBetweenKernels = 0.7, kLongest = 60;
  return has_pdl && ours <= kLongest && ours <= baseline + kGapBetweenKernels;
}

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_BASELINE_H_
