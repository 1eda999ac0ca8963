// What the wgmma kernel accepts, how it lays out a block, and what that costs.

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/status.h"
#include "kernels/wgmma/family.h"

namespace kerncache {
namespace {

// Rates as in BlockCosts.
constexpr double kWgmmaRate = 7.0e6;
constexpr double kStagedStoreRate = 4.0e4;

// Has wgmma read a convolution's input as NHWC images, after a copy if they are NCHW.
absl::Status ReadAsImages(const Gemm& gemm, Tiling& t) {
  const cuda::ConvGeometry& w = *gemm.conv;
  const v1::Config& c = t.config;
  const int reach = std::max(
      {w.padding_x, w.padding_y, w.filter_width * w.dilation_x, w.filter_height * w.dilation_y});
  if (gemm.a.type->size != 2 || w.channels % 64 != 0) {
    return Impossible("wgmma needs the input's channels to be 16-bit, and a multiple of 64");
  }
  if (reach > 127 || std::max(w.stride_x, w.stride_y) > 8) {
    return Impossible("wgmma needs a filter and a padding below 128, and a stride of at most 8");
  }
  if (c.swap_operands() || c.cluster_m() > 1) {
    return Impossible("a convolution's input can be neither swapped nor shared by a cluster");
  }
  KC_RETURN_IF_ERROR(CheckField("block_n", c.block_n(), 64, gemm.n, 64));
  t.b.k_major = false;
  t.b.outer = w.height * w.width;
  t.b.inner = t.b.outer_stride = w.channels;
  t.reorders = !w.channels_last;
  if (t.reorders) {
    t.b.row_stride = t.b.outer;
    t.b.k_stride = 1;
    t.b = Packed(t.b);
  }
  return absl::OkStatus();
}

absl::Status CheckWgmma(const Gemm& gemm, const Device& device, const Tiling& t,
                        int extra_registers) {
  const v1::Config& c = t.config;
  if (device.capability != 90) return Impossible("wgmma needs sm_90, not sm_{}", device.capability);
  if (!gemm.a.type->tensor_cores()) return Impossible("wgmma cannot compute strict FP32");
  KC_RETURN_IF_ERROR(CheckField("num_warps", c.num_warps(), 4, 12, 4));
  if (c.ping_pong() && (c.num_warps() != 8 || c.cluster_k() > 1)) {
    return Impossible("ping-pong needs 8 warps, and no cluster_k");
  }
  if (t.cluster() > 8 || (c.cluster_k() > 1 && t.cluster() > c.cluster_k())) {
    return Impossible("a cluster has at most 8 blocks, which share either operands or one sum");
  }
  // Blocks that share a tile each load whole groups of 8 rows.
  const int rows = c.ping_pong() ? 64 : c.num_warps() * 16;
  const int share_a = 8 * c.cluster_n(), share_b = 8 * c.cluster_m();
  const int multiple_k = std::lcm(128 / gemm.a.type->size,
                                  std::lcm(t.a.k_major ? 1 : share_a, t.b.k_major ? 1 : share_b));
  KC_RETURN_IF_ERROR(
      CheckField("block_m", c.block_m(), 64, 256, std::lcm(rows, t.a.k_major ? share_a : 1)));
  KC_RETURN_IF_ERROR(CheckField("block_n", c.block_n(), 8, 256, t.b.k_major ? share_b : 8));
  KC_RETURN_IF_ERROR(CheckField("block_k", c.block_k(), 32, 256, multiple_k));
  const int accumulators = c.block_m() / rows * c.block_n() / 2;
  if (accumulators > (c.num_warps() == 12 ? 96 : 208)) {
    return Impossible("each thread would need {} registers for accumulators alone", accumulators);
  }
  if (extra_registers > 0 && accumulators + extra_registers > (c.num_warps() == 12 ? 132 : 200)) {
    return Impossible("each thread would need {} registers for sums and scales alone",
                      accumulators + extra_registers);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WgmmaFamily::LayOut(const Gemm& gemm, const Device& device, Tiling& t) const {
  return LayOutWith({}, gemm, device, t);
}

absl::Status WgmmaFamily::LayOutWith(const WgmmaExtras& extras, const Gemm& gemm,
                                     const Device& device, Tiling& t) {
  static_assert(cuda::kStageBarrierBytes == kMaxStages * 16 && cuda::kTileSlots > kMaxStages + 2);
  constexpr int kBarrierBytes = cuda::kStageBarrierBytes + cuda::kTileQueueBytes;
  v1::Config& c = t.config;
  if (c.num_warps() == 0)
    c.set_num_warps(c.ping_pong() || c.block_m() > 192 ? 8 : c.block_m() / 16);
  if (c.split_k() == 0) c.set_split_k(c.cluster_k());
  if (gemm.conv) KC_RETURN_IF_ERROR(ReadAsImages(gemm, t));
  KC_RETURN_IF_ERROR(CheckWgmma(gemm, device, t, extras.registers));
  WgmmaLayout& layout = t.layout.emplace<WgmmaLayout>();
  t.persistent = c.cluster_k() == 1;

  const int accumulators = c.block_m() * c.block_n() / (c.ping_pong() ? 128 : c.num_warps() * 32);
  const int registers = accumulators + extras.registers;
  const bool moves_registers = c.num_warps() > 4 && registers > (c.num_warps() == 8 ? 112 : 80);
  const int producers = moves_registers ? 4 : extras.stage_bytes > 0 ? 2 : 1;
  t.threads = (c.num_warps() + producers) * 32;
  const int rows_b = t.b.k_major ? c.block_n() : RoundUp(c.block_n(), 64);
  const int stage_bytes = (c.block_m() + rows_b) * c.block_k() * gemm.a.type->size;

  const bool staged = gemm.output_type->size == 2 && c.split_k() <= 1 && !t.reorders &&
                      c.block_n() >= 16 && (!c.swap_operands() || gemm.n % 8 == 0);
  if (staged)
    layout.store_width = std::bit_floor<unsigned>(std::min(c.block_n(), extras.max_store_width));
  const int slot_bytes =
      staged ? c.num_warps() * 16 * layout.store_width * 2 : 0;  // For all warps.
  if (c.num_stages() == 0) {
    const int room = device.shared_memory - kBarrierBytes - slot_bytes - extras.block_bytes;
    c.set_num_stages(std::clamp(room / (stage_bytes + extras.stage_bytes), 2, kMaxStages));
  }
  KC_RETURN_IF_ERROR(CheckField("num_stages", c.num_stages(), 2, kMaxStages));

  layout.barrier_offset = c.num_stages() * stage_bytes;
  if (c.cluster_k() > 1) {
    layout.barrier_offset = std::max(
        layout.barrier_offset, c.swap_operands() ? ReductionTileBytes(c.block_n(), c.block_m())
                                                 : ReductionTileBytes(c.block_m(), c.block_n()));
  }
  const int stage_extras = c.num_stages() * extras.stage_bytes;
  const int least =
      layout.barrier_offset + slot_bytes + kBarrierBytes + stage_extras + extras.block_bytes;
  layout.register_blocks = registers <= (c.num_warps() == 4   ? 128
                                         : c.num_warps() == 8 ? 56
                                                              : 0)
                               ? 2
                               : 1;
  t.resident_blocks = std::clamp(BlocksThatFit(device, least), 1, layout.register_blocks);
  if (staged) {  // Slots take what is left, up to a whole tile.
    const int room = (device.shared_memory + kReservedSharedMemory) / t.resident_blocks -
                     kReservedSharedMemory - least;
    layout.store_slots =
        std::clamp<int>(1 + room / slot_bytes, 1, CeilDiv(accumulators * 2, layout.store_width));
    layout.barrier_offset += layout.store_slots * slot_bytes;
  }
  layout.stage_extras_offset = layout.barrier_offset + kBarrierBytes;
  layout.block_extras_offset = layout.stage_extras_offset + stage_extras;
  t.shared_memory = layout.block_extras_offset + extras.block_bytes;
  return absl::OkStatus();
}

BlockCosts WgmmaFamily::Costs(const Gemm&, const Tiling& t) const {
  BlockCosts costs = {.math_rate = kWgmmaRate,
                      .rows_read = t.config.block_m() / 64 * (64 + t.config.block_n())};
  if (std::any_cast<const WgmmaLayout&>(t.layout).store_slots > 0)
    costs.store_rate = kStagedStoreRate;
  return costs;
}

}  // namespace kerncache
