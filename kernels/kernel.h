// The translation units that NVRTC compiles. Each is a list of definitions and one #include. Sizes
// and strides are not among them, so most shapes share their cubins.

#ifndef KERNCACHE_KERNELS_KERNEL_H_
#define KERNCACHE_KERNELS_KERNEL_H_

#include <string>
#include <string_view>

#include "fmt/core.h"
#include "kernels/device.h"
#include "kernels/gemm.h"
#include "kernels/tiling.h"

namespace kerncache {

struct Kernel {
  std::string architecture;  // "sm_90a"
  std::string source;
};

struct KernelSource {
  template <typename T>
  void Define(std::string_view name, const T& value) {
    text += fmt::format("#define {} {}\n", name, value);
  }

  // Takes a path from the project's root.
  void Include(std::string_view path) { text += fmt::format("#include \"{}\"\n", path); }

  std::string text;
};

Kernel MultiplyKernel(const Gemm& gemm, const Device& device, const Tiling& tiling);
Kernel PackKernel(const Gemm& gemm, const Device& device);
Kernel ReduceKernel(const Gemm& gemm, const Device& device);
Kernel HarnessKernel(const Gemm& gemm, const Device& device);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_KERNEL_H_
