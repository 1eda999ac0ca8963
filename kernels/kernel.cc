#include "kernels/kernel.h"

#include <string_view>

#include "fmt/core.h"

namespace kerncache {
namespace {

class Definitions {
 public:
  explicit Definitions(const Gemm& gemm) {
    const v1::Problem::DataType dtype = gemm.problem.dtype();
    Add("ELEMENT", dtype == v1::Problem::BF16   ? "Bf16"
                   : dtype == v1::Problem::FP16 ? "Fp16"
                                                : "float");
  }

  template <typename T>
  void Add(std::string_view name, const T& value) {
    text_ += fmt::format("#define {} {}\n", name, value);
  }

  void AddOutput(const Gemm& gemm, bool partial) {
    Add("PARTIAL", partial);
    Add("ALIGNED_ROWS", partial || gemm.n * gemm.element_size % 16 == 0);
    AddEpilogue(gemm, !partial);
  }

  void AddEpilogue(const Gemm& gemm, bool applied) {
    Add("BIAS", applied && gemm.bias);
    Add("ACTIVATION", applied ? int{gemm.activation} : 0);
  }

  Kernel For(const Device& device, std::string_view file) const {
    return {fmt::format("sm_{}{}", device.capability, device.capability == 90 ? "a" : ""),
            fmt::format("{}#include \"{}\"\n", text_, file)};
  }

 private:
  std::string text_;
};

std::string_view PtxType(const Gemm& gemm) {
  if (gemm.element_size == 4) return "tf32";
  return gemm.problem.dtype() == v1::Problem::BF16 ? "bf16" : "f16";
}

void DefineMma(const Gemm& gemm, const Tiling& t, Definitions& definitions) {
  definitions.Add("STAGES", t.config.num_stages());
  definitions.Add("RESIDENT_BLOCKS", t.resident_blocks);
  definitions.Add("WARPS_M", t.warps_m);
  definitions.Add("WARPS_N", t.warps_n);
  definitions.Add("TAP_OFFSET", t.table_offset);
  definitions.Add("B_LOADER", gemm.window ? "WindowLoader" : "MatrixLoader");
  if (gemm.tensor_cores) {
    definitions.Add("MMA_INSTRUCTION",
                    fmt::format(R"("mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{1}.f32")",
                                32 / gemm.element_size, PtxType(gemm)));
  }
}

void DefineWgmma(const Gemm& gemm, const Tiling& t, Definitions& definitions) {
  const v1::Config& c = t.config;
  definitions.Add("THREADS", t.threads);
  definitions.Add("RESIDENT_BLOCKS", t.register_blocks);
  definitions.Add("WINDOW", gemm.window.has_value());
  definitions.Add("SUM_IN_CLUSTER", c.cluster_k() > 1);
  definitions.Add("SWAP_OPERANDS", c.swap_operands());
  definitions.Add("PING_PONG", c.ping_pong());
  definitions.Add("STAGED", t.store_slots > 0);
  definitions.Add("STORE_WIDTH", t.store_width);

  std::string registers, operands;
  for (int i = 0; i < c.block_n() / 2; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i + 3);
    operands += fmt::format(R"({}"+f"(sums[{}]))", i == 0 ? "" : ", ", i);
  }
  const std::string transposes =
      gemm.element_size == 2 ? fmt::format(", {:d}, {:d}", !t.a.k_major, !t.b.k_major) : "";
  definitions.Add("WGMMA_SUMS(sums)", operands);
  definitions.Add(
      "WGMMA_INSTRUCTION",
      fmt::format(
          R"("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{{3}}}, %0, %1, p, 1, 1{4}")",
          c.block_n(), 32 / gemm.element_size, PtxType(gemm), registers, transposes));
}

}  // namespace

Kernel MultiplyKernel(const Gemm& gemm, const Device& device, const Tiling& tiling) {
  const v1::Config& config = tiling.config;
  Definitions definitions(gemm);
  definitions.AddOutput(gemm, tiling.partial());
  definitions.Add("BLOCK_M", config.block_m());
  definitions.Add("BLOCK_N", config.block_n());
  definitions.Add("BLOCK_K", config.block_k());
  definitions.Add("WARPS", config.num_warps());
  definitions.Add("A_K_MAJOR", tiling.a.k_major);
  definitions.Add("B_K_MAJOR", tiling.b.k_major);
  (tiling.wgmma() ? DefineWgmma : DefineMma)(gemm, tiling, definitions);
  return definitions.For(device, tiling.wgmma() ? "wgmma.cu" : "mma.cu");
}

Kernel PackKernel(const Gemm& gemm, const Device& device) {
  Definitions definitions(gemm);
  definitions.AddEpilogue(gemm, false);
  return definitions.For(device, "pack.cu");
}

Kernel ReduceKernel(const Gemm& gemm, const Device& device) {
  Definitions definitions(gemm);
  definitions.AddOutput(gemm, false);
  return definitions.For(device, "reduce.cu");
}

Kernel HarnessKernel(const Gemm& gemm, const Device& device) {
  Definitions definitions(gemm);
  definitions.AddEpilogue(gemm, true);
  return definitions.For(device, "harness.cu");
}

}  // namespace kerncache
