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

// A kernel that ends sooner than the host could call cuBLAS gains by its cheaper launch, even if it
// takes a little longer on the GPU. The times are in microseconds.
inline bool WinsByHostTime(const Gemm& gemm, double ours, double baseline) {
  constexpr double kCublasHostTime = 12, kMostLost = 3;
  return gemm.problem.has_matmul() && ours <= kCublasHostTime && ours <= baseline + kMostLost;
}

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_BASELINE_H_
