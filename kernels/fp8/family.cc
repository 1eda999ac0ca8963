#include "kernels/fp8/family.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>

#include "common/status.h"
#include "kernels/ranges.h"

namespace kerncache {
namespace {

// The share of the tensor cores' time that is left, by the number of warpgroups that take turns at
// them while the others promote their sums. These are estimates, and not fitted as the rest are.
constexpr double kShareWhilePromoting[] = {0.6, 0.9, 0.95};
// A scale for each column takes a second instruction for each sum.
constexpr double kShareWithColumnScales = 0.8;

bool Promotes(const Gemm& gemm) { return gemm.scaled() && !gemm.fp8().fast_accumulation(); }

// How many of a tile's rows are sure to have the same scale.
int ScaleSpan(const Gemm& gemm, const Operand& operand, int tile_rows) {
  if (gemm.fp8().scaling() == v1::Matmul::Fp8::TENSOR) return tile_rows;
  return std::gcd(tile_rows, operand.scales.rows_per_scale);
}

cuda::OperandScales PatchScales(const Scales& scales, v1::Plan::Buffer buffer, size_t offset,
                                v1::Plan::Step& step) {
  AddPatch(step, offset + offsetof(cuda::OperandScales, data), {buffer});
  if (scales.open) AddOpenWord(step, offset + offsetof(cuda::OperandScales, k_stride), kOpenSize);
  return {.row_stride = static_cast<int>(scales.row_stride),
          .k_stride = static_cast<int>(scales.k_stride),
          .batch_stride = static_cast<int>(scales.batch_stride)};
}

}  // namespace

absl::StatusOr<WgmmaExtras> Fp8Family::ExtrasForScales(const Gemm& gemm, const Tiling& t) {
  if (!gemm.scaled()) return WgmmaExtras{};
  const v1::Config& c = t.config;
  KC_RETURN_IF_ERROR(CheckField("block_m", c.block_m(), 64, 256, 64));
  KC_RETURN_IF_ERROR(CheckField("block_n", c.block_n(), 8, 256, 8));
  const int span_b = ScaleSpan(gemm, t.b, c.block_n());
  const int count_a = c.block_m() / ScaleSpan(gemm, t.a, c.block_m());
  const int count_b = c.block_n() / span_b;
  const bool skewed = gemm.block_scaled() && count_a == c.block_m();
  const int vectors = CeilDiv(count_a, 4) + skewed + CeilDiv(count_b, 4);
  WgmmaExtras extras = {.stage_bytes = vectors * 4 * int{sizeof(float)}};
  if (!Promotes(gemm)) return extras;

  if (c.block_k() != cuda::kScaleBlock || c.ping_pong()) {
    return Impossible("without fast accumulation, block_k must be 128, and ping-pong off");
  }
  extras.registers = c.block_n() / 2;
  if (gemm.block_scaled()) extras.registers += 2 + (span_b == 1 ? c.block_n() / 4 : count_b);
  return extras;
}

absl::Status Fp8Family::LayOut(const Gemm& gemm, const Device& device, Tiling& t) const {
  KC_ASSIGN_OR_RETURN(const WgmmaExtras extras, ExtrasForScales(gemm, t));
  return LayOutWith(extras, gemm, device, t);
}

BlockCosts Fp8Family::Costs(const Gemm& gemm, const Tiling& t) const {
  BlockCosts costs = WgmmaFamily::Costs(gemm, t);
  if (!Promotes(gemm)) return costs;
  const int warpgroups = std::min(t.config.num_warps() / 4 * t.resident_blocks, 3);
  costs.math_rate *= kShareWhilePromoting[warpgroups - 1];
  if (gemm.block_scaled()) {
    const int span = ScaleSpan(gemm, t.b, t.config.block_n());
    costs.math_rate *= std::lerp(1, kShareWithColumnScales, std::min(1.0, 4.0 / span));
  }
  return costs;
}

void Fp8Family::DefineScaled(const Gemm& gemm, const Tiling& t, KernelSource& source) {
  DefinePersistent(gemm, t, source);
  source.Define("SCALED", gemm.scaled());
  source.Define("PROMOTE", Promotes(gemm));
  source.Define("BLOCK_SCALES", gemm.block_scaled());
  if (!gemm.scaled()) return;
  source.Define("A_ROWS_PER_SCALE", t.a.scales.rows_per_scale);
  source.Define("B_ROWS_PER_SCALE", t.b.scales.rows_per_scale);
  source.Define("A_SCALE_SPAN", ScaleSpan(gemm, t.a, t.config.block_m()));
  source.Define("B_SCALE_SPAN", ScaleSpan(gemm, t.b, t.config.block_n()));
}

void Fp8Family::Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const {
  DefineScaled(gemm, t, source);
  source.Include("kernels/fp8/kernel.cu");
}

cuda::Fp8Arguments Fp8Family::ScaledArguments(const Gemm& gemm, const Tiling& t,
                                              const MultiplyBuffers& buffers,
                                              v1::Plan::Step& step) {
  cuda::Fp8Arguments args = {.wgmma = PersistentArguments(gemm, t, buffers, step)};
  if (!gemm.scaled()) return args;
  v1::Plan::Buffer a = v1::Plan::A_SCALES, b = v1::Plan::B_SCALES;
  if (t.config.swap_operands()) std::swap(a, b);
  args.a = PatchScales(t.a.scales, a, offsetof(cuda::Fp8Arguments, a), step);
  args.b = PatchScales(t.b.scales, b, offsetof(cuda::Fp8Arguments, b), step);
  args.scales_offset = std::any_cast<const WgmmaLayout&>(t.layout).stage_extras_offset;
  return args;
}

void Fp8Family::WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                               v1::Plan::Step& step) const {
  SetArgument(step, ScaledArguments(gemm, t, buffers, step));
}

}  // namespace kerncache
