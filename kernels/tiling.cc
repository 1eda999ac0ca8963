#include "kernels/tiling.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/family.h"

namespace kerncache {
namespace {

// A cluster's blocks must lie in one GPC, which leaves about a tenth of the multiprocessors unused.
int ConcurrentTiles(const Device& device, const Tiling& t) {
  const int usable = t.cluster() <= 2 ? device.multiprocessors : device.multiprocessors * 9 / 10;
  return std::max(1, usable * t.resident_blocks / t.cluster());
}

absl::Status Schedule(const Gemm& gemm, const Device& device, Tiling& t) {
  v1::Config& c = t.config;
  const int height = c.block_m() * c.cluster_m(), width = c.block_n() * c.cluster_n();
  const int64_t tiles_m = c.swap_operands() ? CeilDiv(gemm.n, height) : gemm.TilesAlongM(height);
  const int64_t tiles_n = c.swap_operands() ? gemm.TilesAlongM(width) : CeilDiv(gemm.n, width);
  const int64_t tiles = tiles_m * tiles_n * gemm.batch;
  const int64_t steps_per_batch = CeilDiv(gemm.typical_k(), c.block_k());
  const int64_t steps = steps_per_batch * gemm.summed_batches;
  const int64_t least_steps =
      gemm.open(Range::kK) ? CeilDiv(gemm.range->least, c.block_k()) : steps;
  t.concurrent_tiles = ConcurrentTiles(device, t);

  if (c.split_k() == 0) {  // Fill the GPU, but leave each block enough to hide its start.
    c.set_split_k(std::max<int64_t>(1, std::min(t.concurrent_tiles / tiles, least_steps / 8)));
  }
  if (c.split_k() > least_steps) {
    return Impossible("split_k is {}, and the sum has only {} steps", c.split_k(), least_steps);
  }
  const int splits = c.split_k() / c.cluster_k();
  const int64_t work_tiles = tiles * splits;
  if (work_tiles * t.cluster() > 1 << 30) return Impossible("the grid would be too large");

  t.schedule = {.m = static_cast<int>(t.a.rows),
                .n = static_cast<int>(t.b.rows),
                .k = static_cast<int>(gemm.k),
                .tiles_m = static_cast<int>(tiles_m),
                .tiles_n = static_cast<int>(tiles_n),
                .group_m = static_cast<int>(std::min(CeilDiv(c.group_m(), c.cluster_m()), tiles_m)),
                .splits = splits,
                .work_tiles = static_cast<int>(work_tiles),
                .steps = static_cast<int>(steps),
                .steps_per_batch = static_cast<int>(steps_per_batch)};
  t.grid =
      (t.persistent ? std::min<int64_t>(work_tiles, t.concurrent_tiles) : work_tiles) * t.cluster();
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckField(std::string_view name, int value, int low, int high, int multiple) {
  if (value < low || value > high) {
    return Impossible("{} is {}, and must be from {} to {}", name, value, low, high);
  }
  if (value % multiple != 0) {
    return Impossible("{} is {}, and must be a multiple of {}", name, value, multiple);
  }
  return absl::OkStatus();
}

int ReductionTileBytes(int rows, int columns) { return rows * (columns + 4) * sizeof(float); }

int BlocksThatFit(const Device& device, int shared_memory) {
  return (device.shared_memory + kReservedSharedMemory) / (shared_memory + kReservedSharedMemory);
}

bool Tiling::IsSensitiveToPdl(const Device& device) const {
  const bool follows_own_step = a.packed || b.packed;
  const int64_t room = int64_t{device.multiprocessors} * BlocksThatFit(device, shared_memory);
  return device.supports_pdl() && !follows_own_step && grid < room * 2 / 3;
}

absl::StatusOr<Tiling> Tiling::From(const Gemm& gemm, const Device& device,
                                    const v1::Config& config) {
  Tiling t = {.config = config, .a = gemm.a, .b = gemm.b};
  v1::Config& c = t.config;
  c.DiscardUnknownFields();
  const auto family = std::ranges::find(Families(), c.family(), &Family::id);
  if (family == Families().end()) return Impossible("the family is unknown");
  t.family = *family;
  if (!t.family->Takes(gemm)) return Impossible("the family is for another kind of problem");
  if (c.swap_operands()) std::swap(t.a, t.b);
  if (c.group_m() == 0) c.set_group_m(8);
  if (c.cluster_m() == 0) c.set_cluster_m(1);
  if (c.cluster_n() == 0) c.set_cluster_n(1);
  if (c.cluster_k() == 0) c.set_cluster_k(1);
  KC_RETURN_IF_ERROR(CheckField("group_m", c.group_m(), 1, 1024));
  KC_RETURN_IF_ERROR(CheckField("cluster_m", c.cluster_m(), 1, 8));
  KC_RETURN_IF_ERROR(CheckField("cluster_n", c.cluster_n(), 1, 8));
  KC_RETURN_IF_ERROR(CheckField("cluster_k", c.cluster_k(), 1, 8));
  KC_RETURN_IF_ERROR(CheckField("split_k", c.split_k(), 0, 4096, c.cluster_k()));

  KC_RETURN_IF_ERROR(t.family->LayOut(gemm, device, t));
  if (t.shared_memory > device.shared_memory) {
    return Impossible("it needs {} bytes of shared memory, and the GPU has {}", t.shared_memory,
                      device.shared_memory);
  }
  KC_RETURN_IF_ERROR(Schedule(gemm, device, t));
  return t;
}

}  // namespace kerncache
