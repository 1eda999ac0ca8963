// What the mma kernel accepts, how it lays out a block, and what that costs.

#include <algorithm>
#include <bit>

#include "common/status.h"
#include "kernels/mma/family.h"

namespace kerncache {
namespace {

constexpr int kRegisters = 65536;

// Rates and times as in BlockCosts.
constexpr double kMmaRate = 2.8e6;
constexpr double kFmaRate = 5.4e5;
constexpr double kGatherRate = 1.6e4;
constexpr double kGatherLatency = 1.15;

// Halves the warps' tiles along their longer side while that is worth it. Warps that are left over
// divide k instead, which needs no more loads from shared memory.
void ArrangeWarps(const Gemm& gemm, const v1::Config& c, MmaLayout& layout) {
  const int slices = c.block_k() * gemm.a.type->size / 32;
  for (int spare = c.num_warps(); spare > 1; spare /= 2) {
    const int rows = c.block_m() / layout.warps_m, columns = c.block_n() / layout.warps_n;
    if (rows * columns <= 32 * 32 && spare <= slices) return;
    if (rows % 32 == 0 && (rows > columns || columns % 32 != 0)) {
      layout.warps_m *= 2;
    } else if (columns % 32 == 0) {
      layout.warps_n *= 2;
    }
  }
}

}  // namespace

absl::Status MmaFamily::LayOut(const Gemm& gemm, const Device& device, Tiling& t) const {
  v1::Config& c = t.config;
  if (c.num_warps() == 0) c.set_num_warps(4);
  if (c.num_stages() == 0) c.set_num_stages(3);
  if (t.cluster() > 1 || c.swap_operands() || c.ping_pong()) {
    return Impossible("clusters, swapped operands and ping-pong need the wgmma family");
  }
  KC_RETURN_IF_ERROR(CheckField("block_m", c.block_m(), 16, 256, 16));
  KC_RETURN_IF_ERROR(CheckField("block_n", c.block_n(), 16, 256, 16));
  KC_RETURN_IF_ERROR(CheckField("block_k", c.block_k(), 16, 256, 16));
  KC_RETURN_IF_ERROR(CheckField("num_warps", c.num_warps(), 1, 16));
  KC_RETURN_IF_ERROR(CheckField("num_stages", c.num_stages(), 2, kMaxStages));
  if (!std::has_single_bit<unsigned>(c.num_warps())) {
    return Impossible("num_warps is {}, and must be a power of 2", c.num_warps());
  }
  for (Operand* operand : {&t.a, &t.b}) {  // cp.async must not reach past the last row's end.
    if (operand->inner * operand->type->size % 16 != 0) *operand = Packed(*operand);
  }
  t.threads = c.num_warps() * 32;
  MmaLayout& layout = t.layout.emplace<MmaLayout>();
  ArrangeWarps(gemm, c, layout);

  int held = c.block_m() * c.block_n() / (layout.warps_m * layout.warps_n * 32);
  if (gemm.conv && t.b.k_major) {
    if (t.threads % (c.block_k() * gemm.a.type->size / 4) != 0) {
      return Impossible("{} warps cannot gather {} pixels evenly", c.num_warps(), c.block_k());
    }
    held += c.block_n() * c.block_k() / t.threads;
  }
  const int registers = RoundUp(held + (gemm.a.type->tensor_cores() ? 56 : 64), 8);

  const auto tile_bytes = [&](const Operand& operand, int rows) {
    const int outer = operand.k_major ? rows : c.block_k();
    return rows * c.block_k() * operand.type->size + outer * 16;
  };
  const int warps_k = c.num_warps() / (layout.warps_m * layout.warps_n);
  const int stage_bytes = tile_bytes(t.a, c.block_m()) + tile_bytes(t.b, c.block_n());
  layout.tap_offset = c.num_stages() * stage_bytes;
  t.shared_memory = std::max(layout.tap_offset + (gemm.conv ? c.block_n() * 8 : 0),
                             warps_k * ReductionTileBytes(c.block_m(), c.block_n()));
  if (t.shared_memory <= device.shared_memory &&
      registers > std::min(256, kRegisters / t.threads)) {
    return Impossible("each thread would need about {} registers: use more warps", registers);
  }
  t.resident_blocks = std::min({BlocksThatFit(device, t.shared_memory),
                                kRegisters / (registers * t.threads), 1536 / t.threads, 8});
  return absl::OkStatus();
}

BlockCosts MmaFamily::Costs(const Gemm& gemm, const Tiling& t) const {
  const auto& layout = std::any_cast<const MmaLayout&>(t.layout);
  BlockCosts costs = {
      .math_rate = gemm.a.type->tensor_cores() ? kMmaRate : kFmaRate,
      .rows_read = t.config.block_m() * layout.warps_n + t.config.block_n() * layout.warps_m};
  if (gemm.conv && t.b.k_major) {
    costs.gather_rate = kGatherRate;
    costs.shortest_step = kGatherLatency;
  }
  return costs;
}

}  // namespace kerncache
