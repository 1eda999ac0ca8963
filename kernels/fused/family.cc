#include "kernels/fused/family.h"

#include <cstddef>
#include <utility>

#include "common/status.h"
#include "kernels/fused/arguments.h"

namespace kerncache {
namespace {

// Of all of a multiprocessor's lanes, in a microsecond, when each scheduler has few warps.
constexpr double kInstructionRate = 1.5e5;

// What a consumer holds beyond what a plain store does: the inputs of the next box, and the sums.
// The allowance for wide boxes is where ptxas begins to spill.
int RegistersFor(const Epilogue& epilogue, int store_width) {
  int registers = epilogue.sums_columns * store_width / 4;
  for (const v1::EpilogueStep::Operation load : epilogue.loads) {
    registers += load == v1::EpilogueStep::LOAD_TILE  ? store_width / 4
                 : load == v1::EpilogueStep::LOAD_ROW ? store_width / 8
                                                      : 2;
  }
  return store_width == 64 ? 2 * registers + 12 : registers;
}

}  // namespace

void FusedFamily::AddConfigs(const Gemm& gemm, const Device& device, ConfigSpace& space) const {
  WgmmaFamily::AddConfigs(gemm, device, space);
  v1::Config smallest;  // For an n that is narrower than any tile.
  smallest.set_family(id());
  smallest.set_block_m(64);
  smallest.set_block_n(32);
  smallest.set_block_k(64);
  space.Add(smallest);
}

absl::Status FusedFamily::LayOut(const Gemm& gemm, const Device& device, Tiling& t) const {
  const v1::Config& c = t.config;
  if (c.split_k() > 1 || c.cluster_k() > 1 || c.swap_operands()) {
    return Impossible("a GEMM with an epilogue can neither split k nor swap its operands");
  }
  KC_RETURN_IF_ERROR(CheckField("block_n", c.block_n(), 32, 256, 8));
  const auto lay_out = [&](int width, Tiling& tiling) {
    return LayOutWith({.registers = RegistersFor(*gemm.epilogue, width), .max_store_width = width},
                      gemm, device, tiling);
  };
  // Wide boxes are quicker to store, but only narrow ones fit beside many accumulators.
  if (Tiling wide = t; lay_out(64, wide).ok()) {
    t = std::move(wide);
  } else {
    KC_RETURN_IF_ERROR(lay_out(32, t));
  }
  const int warps_per_tile = c.ping_pong() ? 4 : c.num_warps();
  t.partial_column_sums =
      gemm.epilogue->sums_columns ? CeilDiv(gemm.m, c.block_m()) * warps_per_tile : 0;
  return absl::OkStatus();
}

BlockCosts FusedFamily::Costs(const Gemm& gemm, const Tiling& t) const {
  BlockCosts costs = WgmmaFamily::Costs(gemm, t);
  costs.store_rate = 1 / (gemm.epilogue->stores / costs.store_rate +
                          gemm.epilogue->instructions / kInstructionRate);
  return costs;
}

void FusedFamily::Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const {
  DefinePersistent(gemm, t, source);
  source.Include("kernels/fused/kernel.cu");
}

void FusedFamily::WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                                 v1::Plan::Step& step) const {
  using cuda::FusedArguments;
  SetArgument(step, FusedArguments{.wgmma = PersistentArguments(gemm, t, buffers, step)});
  for (int i = 0; i < std::ssize(gemm.epilogue->loads); ++i) {
    AddPatch(step, offsetof(FusedArguments, inputs) + i * sizeof(cuda::Address), {InputBuffer(i)});
  }
  for (int i = 1; i < gemm.epilogue->stores; ++i) {
    const size_t offset =
        offsetof(FusedArguments, more_outputs) + (i - 1) * sizeof(cuda::TensorMap);
    *AddPatch(step, offset, {OutputBuffer(i)}).mutable_tensor_map() = StoreMap(gemm, t);
  }
  if (gemm.epilogue->sums_columns) {
    AddPatch(step, offsetof(FusedArguments, partial_sums), buffers.partial_column_sums);
  }
}

}  // namespace kerncache
