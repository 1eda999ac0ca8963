#ifndef KERNCACHE_SERVER_TUNER_WORKER_CUDNN_H_
#define KERNCACHE_SERVER_TUNER_WORKER_CUDNN_H_

#include <cuda.h>

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "kerncache/launcher.h"
#include "kernels/gemm.h"

namespace kerncache::tuner {

// The kernels that cuDNN's heuristics pick for a convolution's weight gradient.
class CudnnWeightGrad {
 public:
  // Returns null if `gemm` is no weight gradient, cuDNN 9 is not installed, or it declines. All
  // calls must name the same stream.
  static std::unique_ptr<CudnnWeightGrad> Create(const Gemm& gemm, CUstream stream);

  size_t workspace_size() const { return workspace_size_; }
  // Must come before Launch().
  absl::Status AllocateWorkspace();

  absl::Status Launch(const LaunchBuffers& buffers);

 private:
  bool Describe(const Gemm& gemm);
  bool ChooseAlgorithm();

  void* handle_ = nullptr;
  std::shared_ptr<void> input_, gradient_, filter_, convolution_, workspace_;
  size_t workspace_size_ = 0;
  int algorithm_ = 0;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_CUDNN_H_
