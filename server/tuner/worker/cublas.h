#ifndef KERNCACHE_SERVER_TUNER_WORKER_CUBLAS_H_
#define KERNCACHE_SERVER_TUNER_WORKER_CUBLAS_H_

#include <cublasLt.h>

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "common/units.h"
#include "kerncache/launcher.h"
#include "kernels/gemm.h"
#include "server/tuner/worker/cuda_library.h"

// KC_CUBLAS(cublasLtCreate)(&handle). Needs Cublas().status() to be OK.
#define KC_CUBLAS(function) KC_FUNCTION(::kerncache::tuner::Cublas(), function)

namespace kerncache::tuner {

const CudaLibrary& Cublas();

absl::Status CublasStatus(cublasStatus_t status);

// The kernel that cuBLAS picks for a GEMM and its bias, as it would for PyTorch.
class CublasGemm {
 public:
  static constexpr size_t kWorkspaceSize = 32 * kMiB;

  // Returns null if cuBLAS cannot compute `gemm` from the operands as they are. All launches use
  // the scales of `buffers`.
  static std::unique_ptr<CublasGemm> Create(cublasLtHandle_t handle, const Gemm& gemm,
                                            const LaunchBuffers& buffers);

  absl::Status Launch(const LaunchBuffers& buffers, cudaStream_t stream);

 private:
  bool SetScales(const v1::Matmul::Fp8& fp8, const LaunchBuffers& buffers);

  cublasLtHandle_t handle_ = nullptr;
  // cuBLAS allocates these, as their sizes may differ between its versions.
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a_, b_, output_;
  cublasLtMatmulAlgo_t algorithm_ = {};
  bool bias_ = false;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_CUBLAS_H_
