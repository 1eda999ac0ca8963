#include "kernels/tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string_view>
#include <utility>

#include "common/status.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

constexpr int kMaxStages = 16;
constexpr int kReservedSharedMemory = 1024;  // What the driver takes for each block.
constexpr int kRegisters = 65536;

template <typename... Args>
absl::Status Impossible(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

absl::Status CheckField(std::string_view name, int value, int low, int high, int multiple = 1) {
  if (value < low || value > high) {
    return Impossible("{} is {}, and must be from {} to {}", name, value, low, high);
  }
  if (value % multiple != 0) {
    return Impossible("{} is {}, and must be a multiple of {}", name, value, multiple);
  }
  return absl::OkStatus();
}

int SumTileBytes(int rows, int columns) { return rows * (columns + 4) * sizeof(float); }

int BlocksThatFit(const Device& device, int shared_memory) {
  return (device.shared_memory + kReservedSharedMemory) / (shared_memory + kReservedSharedMemory);
}

// Halves the warps' tiles along their longer side while that is worth it. Warps that are left over
// divide k instead, which needs no more loads from shared memory.
void ArrangeWarps(const Gemm& gemm, Tiling& t) {
  const v1::Config& c = t.config;
  const int slices = c.block_k() * gemm.element_size / 32;
  for (int spare = c.num_warps(); spare > 1; spare /= 2) {
    const int rows = c.block_m() / t.warps_m, columns = c.block_n() / t.warps_n;
    if (rows * columns <= 32 * 32 && spare <= slices) return;
    if (rows % 32 == 0 && (rows > columns || columns % 32 != 0)) {
      t.warps_m *= 2;
    } else if (columns % 32 == 0) {
      t.warps_n *= 2;
    }
  }
}

absl::Status LayOutMma(const Gemm& gemm, const Device& device, Tiling& t) {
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
  for (Operand* operand : {&t.a, &t.b}) {  // cp.async must not reach past the last line's end.
    if (operand->length * gemm.element_size % 16 != 0)
      *operand = Packed(*operand, gemm.element_size);
  }
  t.threads = c.num_warps() * 32;
  ArrangeWarps(gemm, t);

  int held = c.block_m() * c.block_n() / (t.warps_m * t.warps_n * 32);
  if (gemm.window && t.b.k_major) {
    if (t.threads % (c.block_k() * gemm.element_size / 4) != 0) {
      return Impossible("{} warps cannot gather {} pixels evenly", c.num_warps(), c.block_k());
    }
    held += c.block_n() * c.block_k() / t.threads;
  }
  const int registers = RoundUp(held + (gemm.tensor_cores ? 56 : 64), 8);

  const auto tile_bytes = [&](const Operand& operand, int rows) {
    const int lines = operand.k_major ? rows : c.block_k();
    return rows * c.block_k() * gemm.element_size + lines * 16;
  };
  const int warps_k = c.num_warps() / (t.warps_m * t.warps_n);
  const int stage_bytes = tile_bytes(t.a, c.block_m()) + tile_bytes(t.b, c.block_n());
  t.table_offset = c.num_stages() * stage_bytes;
  t.shared_memory = std::max(t.table_offset + (gemm.window ? c.block_n() * 8 : 0),
                             warps_k * SumTileBytes(c.block_m(), c.block_n()));
  if (t.shared_memory <= device.shared_memory &&
      registers > std::min(256, kRegisters / t.threads)) {
    return Impossible("each thread would need about {} registers: use more warps", registers);
  }
  t.resident_blocks = std::min({BlocksThatFit(device, t.shared_memory),
                                kRegisters / (registers * t.threads), 1536 / t.threads, 8});
  return absl::OkStatus();
}

// Has wgmma read a convolution's input as NHWC images, after a copy if they are NCHW.
absl::Status ReadAsImages(const Gemm& gemm, Tiling& t) {
  const cuda::Window& w = *gemm.window;
  const v1::Config& c = t.config;
  const int reach = std::max(
      {w.padding_x, w.padding_y, w.filter_width * w.dilation_x, w.filter_height * w.dilation_y});
  if (gemm.element_size != 2 || w.channels % 64 != 0) {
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
  t.b.lines = w.height * w.width;
  t.b.length = t.b.line_stride = w.channels;
  t.reorders = !w.channels_last;
  if (t.reorders) {
    t.b.row_stride = t.b.lines;
    t.b.k_stride = 1;
    t.b = Packed(t.b, gemm.element_size);
  }
  return absl::OkStatus();
}

absl::Status CheckWgmma(const Gemm& gemm, const Device& device, const Tiling& t) {
  const v1::Config& c = t.config;
  if (device.capability != 90) return Impossible("wgmma needs sm_90, not sm_{}", device.capability);
  if (!gemm.tensor_cores) return Impossible("wgmma cannot compute strict FP32");
  KC_RETURN_IF_ERROR(CheckField("num_warps", c.num_warps(), 4, 12, 4));
  if (c.ping_pong() && (c.num_warps() != 8 || c.cluster_k() > 1)) {
    return Impossible("ping-pong needs 8 warps, and no cluster_k");
  }
  if (t.cluster() > 8 || (c.cluster_k() > 1 && t.cluster() > c.cluster_k())) {
    return Impossible("a cluster has at most 8 blocks, which share either operands or one sum");
  }
  // Blocks that share a tile each load whole groups of 8 lines.
  const int rows = c.ping_pong() ? 64 : c.num_warps() * 16;
  const int lines_a = 8 * c.cluster_n(), lines_b = 8 * c.cluster_m();
  const int multiple_k = std::lcm(128 / gemm.element_size,
                                  std::lcm(t.a.k_major ? 1 : lines_a, t.b.k_major ? 1 : lines_b));
  KC_RETURN_IF_ERROR(
      CheckField("block_m", c.block_m(), 64, 256, std::lcm(rows, t.a.k_major ? lines_a : 1)));
  KC_RETURN_IF_ERROR(CheckField("block_n", c.block_n(), 8, 256, t.b.k_major ? lines_b : 8));
  KC_RETURN_IF_ERROR(CheckField("block_k", c.block_k(), 32, 256, multiple_k));
  const int sums = c.block_m() / rows * c.block_n() / 2;
  if (sums > (c.num_warps() == 12 ? 96 : 208)) {
    return Impossible("each thread would need {} registers for sums alone", sums);
  }
  return absl::OkStatus();
}

absl::Status LayOutWgmma(const Gemm& gemm, const Device& device, Tiling& t) {
  constexpr int kBarrierBytes = kMaxStages * 16;
  v1::Config& c = t.config;
  if (c.num_warps() == 0)
    c.set_num_warps(c.ping_pong() || c.block_m() > 192 ? 8 : c.block_m() / 16);
  if (gemm.window) KC_RETURN_IF_ERROR(ReadAsImages(gemm, t));
  KC_RETURN_IF_ERROR(CheckWgmma(gemm, device, t));

  const int sums = c.block_m() * c.block_n() / (c.ping_pong() ? 128 : c.num_warps() * 32);
  const bool moves_registers = c.num_warps() > 4 && sums > (c.num_warps() == 8 ? 112 : 80);
  t.threads = c.num_warps() * 32 + (moves_registers ? 128 : 32);
  const int rows_b = t.b.k_major ? c.block_n() : RoundUp(c.block_n(), 64);
  const int stage_bytes = (c.block_m() + rows_b) * c.block_k() * gemm.element_size;

  const bool staged = gemm.element_size == 2 && c.split_k() <= 1 && !t.reorders &&
                      c.block_n() >= 16 && (!c.swap_operands() || gemm.n % 8 == 0);
  if (staged) t.store_width = std::bit_floor<unsigned>(std::min(c.block_n(), 64));
  const int slot_bytes = staged ? c.num_warps() * 16 * t.store_width * 2 : 0;  // For all warps.
  if (c.num_stages() == 0) {
    const int room = device.shared_memory - kBarrierBytes - slot_bytes;
    c.set_num_stages(std::clamp(room / stage_bytes, 2, kMaxStages));
  }
  KC_RETURN_IF_ERROR(CheckField("num_stages", c.num_stages(), 2, kMaxStages));

  t.table_offset = c.num_stages() * stage_bytes;
  if (c.cluster_k() > 1) {
    t.table_offset =
        std::max(t.table_offset, c.swap_operands() ? SumTileBytes(c.block_n(), c.block_m())
                                                   : SumTileBytes(c.block_m(), c.block_n()));
  }
  const int least = t.table_offset + slot_bytes + kBarrierBytes;
  t.register_blocks = sums <= (c.num_warps() == 4 ? 128 : c.num_warps() == 8 ? 56 : 0) ? 2 : 1;
  t.resident_blocks = std::clamp(BlocksThatFit(device, least), 1, t.register_blocks);
  if (staged) {  // Slots take what is left, up to a whole tile.
    const int room = (device.shared_memory + kReservedSharedMemory) / t.resident_blocks -
                     kReservedSharedMemory - least;
    t.store_slots = std::clamp<int>(1 + room / slot_bytes, 1, CeilDiv(sums * 2, t.store_width));
    t.table_offset += t.store_slots * slot_bytes;
  }
  t.shared_memory = t.table_offset + kBarrierBytes;
  return absl::OkStatus();
}

// A cluster's blocks must lie in one group of multiprocessors, which strands about a tenth.
int ConcurrentPieces(const Device& device, const Tiling& t) {
  const int usable = t.cluster() <= 2 ? device.multiprocessors : device.multiprocessors * 9 / 10;
  return std::max(1, usable * t.resident_blocks / t.cluster());
}

absl::Status Schedule(const Gemm& gemm, const Device& device, Tiling& t) {
  v1::Config& c = t.config;
  const int64_t tiles_m = CeilDiv(t.a.rows, int64_t{c.block_m()} * c.cluster_m());
  const int64_t tiles_n = CeilDiv(t.b.rows, int64_t{c.block_n()} * c.cluster_n());
  const int64_t tiles = tiles_m * tiles_n * gemm.batch;
  const int64_t steps_per_batch = CeilDiv(gemm.k, c.block_k());
  const int64_t steps = steps_per_batch * gemm.summed_batches;
  t.concurrent_pieces = ConcurrentPieces(device, t);

  if (c.split_k() == 0) {  // Fill the GPU, but leave each block enough to hide its start.
    c.set_split_k(std::max<int64_t>(1, std::min(t.concurrent_pieces / tiles, steps / 8)));
  }
  if (c.split_k() > steps) {
    return Impossible("split_k is {}, and the sum has only {} steps", c.split_k(), steps);
  }
  const int splits = c.split_k() / c.cluster_k();
  const int64_t pieces = tiles * splits;
  if (pieces * t.cluster() > 1 << 30) return Impossible("the grid would be too large");

  t.schedule = {.m = static_cast<int>(t.a.rows),
                .n = static_cast<int>(t.b.rows),
                .k = static_cast<int>(gemm.k),
                .tiles_m = static_cast<int>(tiles_m),
                .tiles_n = static_cast<int>(tiles_n),
                .group_m = static_cast<int>(std::min(CeilDiv(c.group_m(), c.cluster_m()), tiles_m)),
                .splits = splits,
                .pieces = static_cast<int>(pieces),
                .steps = static_cast<int>(steps),
                .steps_per_batch = static_cast<int>(steps_per_batch)};
  const bool persistent = t.wgmma() && c.cluster_k() == 1;
  t.grid = (persistent ? std::min<int64_t>(pieces, t.concurrent_pieces) : pieces) * t.cluster();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tiling> Tiling::From(const Gemm& gemm, const Device& device,
                                    const v1::Config& config) {
  Tiling t = {.config = config, .a = gemm.a, .b = gemm.b};
  v1::Config& c = t.config;
  c.DiscardUnknownFields();
  if (!v1::Config::Family_IsValid(c.family())) return Impossible("the family is unknown");
  if (c.swap_operands()) std::swap(t.a, t.b);
  if (c.group_m() == 0) c.set_group_m(8);
  if (c.cluster_m() == 0) c.set_cluster_m(1);
  if (c.cluster_n() == 0) c.set_cluster_n(1);
  if (c.cluster_k() == 0) c.set_cluster_k(1);
  if (c.split_k() == 0 && t.wgmma()) c.set_split_k(c.cluster_k());
  KC_RETURN_IF_ERROR(CheckField("group_m", c.group_m(), 1, 1024));
  KC_RETURN_IF_ERROR(CheckField("cluster_m", c.cluster_m(), 1, 8));
  KC_RETURN_IF_ERROR(CheckField("cluster_n", c.cluster_n(), 1, 8));
  KC_RETURN_IF_ERROR(CheckField("cluster_k", c.cluster_k(), 1, 8));
  KC_RETURN_IF_ERROR(CheckField("split_k", c.split_k(), 0, 4096, c.cluster_k()));

  KC_RETURN_IF_ERROR(t.wgmma() ? LayOutWgmma(gemm, device, t) : LayOutMma(gemm, device, t));
  if (t.shared_memory > device.shared_memory) {
    return Impossible("it needs {} bytes of shared memory, and the GPU has {}", t.shared_memory,
                      device.shared_memory);
  }
  KC_RETURN_IF_ERROR(Schedule(gemm, device, t));
  return t;
}

}  // namespace kerncache
