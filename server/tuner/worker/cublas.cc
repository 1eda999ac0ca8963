// cuBLAS is column-major, so it is asked for transpose(OUTPUT) = B x transpose(A).

#include "server/tuner/worker/cublas.h"

#include <cstdint>
#include <optional>

#include "fmt/core.h"

namespace kerncache::tuner {
namespace {

// These came with cuBLAS 12.9, which is later than the oldest headers that we build with.
constexpr int kScaleModeOfA = 31, kScaleModeOfB = 32;
constexpr int32_t kOuterVector = 3, kVectorOf128 = 4, kBlockOf128 = 5;

struct Storage {
  bool k_major;
  int64_t leading_dimension;
};

std::optional<Storage> StorageOf(const Operand& operand, int64_t k) {
  if (operand.k_stride == 1 || k == 1) {
    const int64_t stride = operand.rows == 1 ? k : operand.row_stride;
    if (stride >= k) return Storage{true, stride};
  }
  if ((operand.row_stride == 1 || operand.rows == 1) && operand.k_stride >= operand.rows) {
    return Storage{false, operand.k_stride};
  }
  return std::nullopt;
}

// Calls one of cuBLAS's SetAttribute functions.
template <typename Function, typename Object, typename Attribute, typename Value>
bool Set(Function function, const Object& object, Attribute attribute, Value value) {
  return function(object.get(), attribute, &value, sizeof(value)) == CUBLAS_STATUS_SUCCESS;
}

std::shared_ptr<cublasLtMatrixLayoutOpaque_t> LayoutOf(const Gemm& gemm, const Operand& operand,
                                                       Storage storage, int64_t length) {
  const auto type = static_cast<cudaDataType>(operand.type->cublas_type);
  cublasLtMatrixLayout_t created = nullptr;
  KC_CUBLAS(cublasLtMatrixLayoutCreate)
  (&created, type, storage.k_major ? length : operand.rows, storage.k_major ? operand.rows : length,
   storage.leading_dimension);
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout(created,
                                                       KC_CUBLAS(cublasLtMatrixLayoutDestroy));
  Set(KC_CUBLAS(cublasLtMatrixLayoutSetAttribute), layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<int32_t>(gemm.batch));
  Set(KC_CUBLAS(cublasLtMatrixLayoutSetAttribute), layout,
      CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  return layout;
}

std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> PreferenceFor(const Gemm& gemm) {
  cublasLtMatmulPreference_t created = nullptr;
  KC_CUBLAS(cublasLtMatmulPreferenceCreate)(&created);
  std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> preference(
      created, KC_CUBLAS(cublasLtMatmulPreferenceDestroy));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    Set(KC_CUBLAS(cublasLtMatmulPreferenceSetAttribute), preference, attribute, value);
  };
  const uint32_t element_size = gemm.a.type->size;
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{CublasGemm::kWorkspaceSize});
  if (gemm.b.misaligned) set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, element_size);
  if (gemm.a.misaligned) set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, element_size);
  if (gemm.a.type->reduced_precision && !gemm.problem.allow_reduced_precision_reduction()) {
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return preference;
}

}  // namespace

const CudaLibrary& Cublas() {
  static const CudaLibrary library("cublasLt", "cublas");
  return library;
}

absl::Status CublasStatus(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(fmt::format("cuBLAS: {}", KC_CUBLAS(cublasLtGetStatusString)(status)));
}

std::unique_ptr<CublasGemm> CublasGemm::Create(cublasLtHandle_t handle, const Gemm& gemm,
                                               const LaunchBuffers& buffers) {
  const std::optional<Storage> a = StorageOf(gemm.a, gemm.k), b = StorageOf(gemm.b, gemm.k);
  if (!gemm.problem.has_matmul() || gemm.groups || !a || !b) return nullptr;

  auto self = std::make_unique<CublasGemm>();
  self->handle_ = handle;
  self->bias_ = gemm.bias;
  self->a_ = LayoutOf(gemm, gemm.a, *a, gemm.k);
  self->b_ = LayoutOf(gemm, gemm.b, *b, gemm.k);
  self->output_ =
      LayoutOf(gemm, {.type = gemm.output_type, .rows = gemm.m, .batch_stride = gemm.m * gemm.n},
               {true, gemm.n}, gemm.n);

  cublasLtMatmulDesc_t operation = nullptr;
  KC_CUBLAS(cublasLtMatmulDescCreate)
  (&operation, gemm.problem.allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
   CUDA_R_32F);
  self->operation_.reset(operation, KC_CUBLAS(cublasLtMatmulDescDestroy));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    Set(KC_CUBLAS(cublasLtMatmulDescSetAttribute), self->operation_, attribute, value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, b->k_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, a->k_major ? CUBLAS_OP_N : CUBLAS_OP_T);
  if (gemm.bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  if (gemm.scaled() && !self->SetScales(gemm.fp8(), buffers)) return nullptr;

  // A setting that failed above makes this fail.
  cublasLtMatmulHeuristicResult_t choice;
  int count = 0;
  KC_CUBLAS(cublasLtMatmulAlgoGetHeuristic)
  (handle, operation, self->b_.get(), self->a_.get(), self->output_.get(), self->output_.get(),
   PreferenceFor(gemm).get(), 1, &choice, &count);
  if (count == 0) return nullptr;
  self->algorithm_ = choice.algo;
  return self;
}

bool CublasGemm::SetScales(const v1::Matmul::Fp8& fp8, const LaunchBuffers& buffers) {
  if (fp8.has_a_scales() || fp8.has_b_scales()) return false;  // It knows only the usual strides.
  const auto set = [&](int attribute, auto value) {
    return Set(KC_CUBLAS(cublasLtMatmulDescSetAttribute), operation_,
               static_cast<cublasLtMatmulDescAttributes_t>(attribute), value);
  };
  const bool rows = fp8.scaling() == v1::Matmul::Fp8::ROW;
  return set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, buffers.b_scales.data) &&
         set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, buffers.a_scales.data) &&
         set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{fp8.fast_accumulation()}) &&
         (fp8.scaling() == v1::Matmul::Fp8::TENSOR ||
          (set(kScaleModeOfA, rows ? kOuterVector : kBlockOf128) &&
           set(kScaleModeOfB, rows ? kOuterVector : kVectorOf128)));
}

absl::Status CublasGemm::Launch(const LaunchBuffers& buffers, cudaStream_t stream) {
  constexpr float kOne = 1, kZero = 0;
  if (bias_) {
    Set(KC_CUBLAS(cublasLtMatmulDescSetAttribute), operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        buffers.bias.data);
  }
  void* output = const_cast<void*>(buffers.output.data);
  return CublasStatus(KC_CUBLAS(cublasLtMatmul)(
      handle_, operation_.get(), &kOne, buffers.b.data, b_.get(), buffers.a.data, a_.get(), &kZero,
      output, output_.get(), output, output_.get(), &algorithm_,
      const_cast<void*>(buffers.workspace.data), kWorkspaceSize, stream));
}

}  // namespace kerncache::tuner
