#include "kernels/kernel.h"

#include <utility>
#include <vector>

#include "fmt/format.h"
#include "kernels/family.h"

namespace kerncache {
namespace {

KernelSource SourceFor(const Gemm& gemm, bool with_epilogue) {
  KernelSource source;
  source.Define("ELEMENT", gemm.a.type->cuda_name);
  source.Define("OUTPUT_ELEMENT", gemm.output_type->cuda_name);
  source.Define("BIAS", with_epilogue && gemm.bias);
  source.Define("ACTIVATION", with_epilogue ? int{gemm.activation} : 0);
  return source;
}

// For a kernel that includes output.cuh.
KernelSource SourceWithOutput(const Gemm& gemm, bool partial) {
  KernelSource source = SourceFor(gemm, /*with_epilogue=*/!partial);
  source.Define("PARTIAL", partial);
  source.Define("ALIGNED_ROWS", partial || gemm.n * gemm.output_type->size % 16 == 0);
  return source;
}

void DefineEpilogue(const Gemm& gemm, KernelSource& source) {
  if (!gemm.epilogue) return;
  const std::vector<int> loads(gemm.epilogue->loads.begin(), gemm.epilogue->loads.end());
  source.Define("EPILOGUE", gemm.epilogue->code);
  source.Define("LOADS", fmt::format("{}", fmt::join(loads, ", ")));
  source.Define("STORES", gemm.epilogue->stores);
  source.Define("SUMS_COLUMNS", gemm.epilogue->sums_columns);
}

Kernel ForDevice(const Device& device, KernelSource source) {
  return {fmt::format("sm_{}{}", device.capability, device.capability == 90 ? "a" : ""),
          std::move(source.text)};
}

Kernel Helper(const Device& device, KernelSource source, std::string_view path) {
  source.Include(path);
  return ForDevice(device, std::move(source));
}

}  // namespace

Kernel MultiplyKernel(const Gemm& gemm, const Device& device, const Tiling& tiling) {
  const v1::Config& config = tiling.config;
  KernelSource source = SourceWithOutput(gemm, tiling.partial());
  source.Define("BLOCK_M", config.block_m());
  source.Define("BLOCK_N", config.block_n());
  source.Define("BLOCK_K", config.block_k());
  source.Define("WARPS", config.num_warps());
  source.Define("A_K_MAJOR", tiling.a.k_major);
  source.Define("B_K_MAJOR", tiling.b.k_major);
  DefineEpilogue(gemm, source);
  tiling.family->Define(gemm, tiling, source);
  return ForDevice(device, std::move(source));
}

Kernel PackKernel(const Gemm& gemm, const Device& device) {
  return Helper(device, SourceFor(gemm, /*with_epilogue=*/false), "kernels/cuda/pack.cu");
}

Kernel ReduceKernel(const Gemm& gemm, const Device& device) {
  return Helper(device, SourceWithOutput(gemm, /*partial=*/false), "kernels/cuda/reduce.cu");
}

Kernel HarnessKernel(const Gemm& gemm, const Device& device) {
  KernelSource source = SourceFor(gemm, /*with_epilogue=*/true);
  source.Define("B_ELEMENT", gemm.b.type->cuda_name);
  source.Define("SCALED", gemm.scaled());
  DefineEpilogue(gemm, source);
  return Helper(device, std::move(source), "kernels/cuda/harness.cu");
}

}  // namespace kerncache
