// Included ahead of the --gemms dispatcher's source, this has it replace PyTorch's CPU kernels, so
// that it can be tested without a GPU. recording_driver.c stands in for NVIDIA's driver.

#define TORCH_ASSERT_ONLY_METHOD_OPERATORS

#include <ATen/Context.h>
#include <ATen/DeviceGuard.h>
#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/ops/_grouped_mm_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/_grouped_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_grouped_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_grouped_mm_v2_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_cpu_dispatch.h>
#include <ATen/ops/_scaled_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_v2_cuda_dispatch.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cuda_dispatch.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/library.h>

extern "C" inline AOTITorchError NoStream(int32_t, void**) { return 0; }

namespace at::cpu {
using compositeexplicitautograd::_grouped_mm;
// PyTorch has no kernels for most scales on the CPU, so these GEMMs are only timed.
inline Tensor NoProduct(const Tensor& a, auto&&...) { return a; }
inline Tensor _scaled_mm_v2(const Tensor& a, auto&&...) { return a; }
}  // namespace at::cpu

#define CUDA CPU
#define cuda cpu
#define _scaled_mm NoProduct
#define _scaled_grouped_mm NoProduct
#define _scaled_grouped_mm_v2 NoProduct
#define empty_cuda empty_cpu
#define aoti_torch_get_current_cuda_stream NoStream
#define get_device() is_cuda()
#define float32Precision(backend, operation) float32Precision(at::Float32Backend::MKLDNN, operation)
