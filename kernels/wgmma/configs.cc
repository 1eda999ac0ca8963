// Which configs of the wgmma kernel are worth a try.

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/wgmma/family.h"

namespace kerncache {
namespace {

using Config = v1::Config;

// Adds `config` with as many stages as fit, and with fewer: too many loads in flight slow memory
// down, and two small blocks can share a multiprocessor.
std::optional<Tiling> AddWithStages(Config config, ConfigSpace& space) {
  std::optional<Tiling> deep = space.Add(config);
  if (!deep) return deep;
  if (deep->config.num_stages() < 6) {
    // Only the plain kernel holds results in registers, so others may do better with more slots.
    config.set_num_stages(deep->config.num_stages() - 1);
    const bool holds_results = deep->a.scales.bytes == 0 && config.family() != Config::FUSED;
    if (config.num_stages() >= 3 && !holds_results) space.Add(config);
    return deep;
  }
  for (const int quarters : {2, 3}) {
    config.set_num_stages(deep->config.num_stages() * quarters / 4);
    space.Add(config);
  }
  return deep;
}

// Adds the ways for blocks with one tile shape to work together.
void AddClusters(const Device& device, Config config, ConfigSpace& space) {
  const std::optional<Tiling> alone = AddWithStages(config, space);
  if (!alone) return;
  const cuda::Schedule& schedule = alone->schedule;
  const int fill = std::min(device.multiprocessors / schedule.work_tiles, schedule.steps / 2);

  for (const auto& [m, n] : {std::pair(1, 1), {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {2, 4}}) {
    if (schedule.tiles_m < m || schedule.tiles_n < n) continue;
    // Large clusters leave multiprocessors unused, so they are tried only when some would be idle
    // anyway.
    if (m * n > 2 && schedule.work_tiles > device.multiprocessors) continue;
    Config clustered = config;
    clustered.set_cluster_m(m);
    clustered.set_cluster_n(n);
    AddWithStages(clustered, space);
    if (fill < 2 || config.ping_pong()) continue;
    clustered.set_split_k(fill);
    AddWithStages(clustered, space);
  }

  for (const int cluster : {2, 3, 4, 8}) {
    if (cluster > 2 * fill + 2 || schedule.work_tiles > device.multiprocessors) break;
    config.set_cluster_k(cluster);
    config.set_split_k(cluster);
    const std::optional<Tiling> clustered = AddWithStages(config, space);
    if (!clustered || cluster > 4 || fill < 2 * cluster) continue;
    config.set_split_k(clustered->concurrent_tiles / schedule.work_tiles * cluster);
    AddWithStages(config, space);
  }
}

// Ping-pong is for blocks with several tiles, and long steps are for small tiles, which would
// spend most of a short step on its barriers.
void AddPipelines(const Gemm& gemm, const Device& device, Config config, int64_t tiles,
                  ConfigSpace& space) {
  config.set_block_k(128 / gemm.a.type->size);
  AddClusters(device, config, space);
  if (tiles > device.multiprocessors) {
    config.set_ping_pong(true);
    AddClusters(device, config, space);
  } else if (config.block_m() + config.block_n() <= 192) {
    config.set_block_k(2 * config.block_k());
    AddClusters(device, config, space);
  }
}

}  // namespace

void WgmmaFamily::AddConfigs(const Gemm& gemm, const Device& device, ConfigSpace& space) const {
  Config config;
  config.set_family(id());
  for (const bool swap : {false, true}) {
    if (swap && gemm.typical_m() > 1024) continue;
    const int64_t rows = swap ? gemm.n : gemm.m, columns = swap ? gemm.m : gemm.n;
    config.set_swap_operands(swap);
    for (int block_m = 64; block_m <= 256; block_m += 64) {
      if (Wasteful(rows, block_m, 64)) continue;
      config.set_block_m(block_m);
      config.set_group_m(2048 / block_m / 2 * 2);
      for (int block_n = 8; block_n <= 256; block_n += 8) {
        // Multiples of 16 stay even where 8 fewer would do, as only they can be shared in halves.
        if (Wasteful(columns, block_n, block_n % 16 == 0 && block_n > 16 ? 16 : 8)) continue;
        config.set_block_n(block_n);
        const int64_t tiles = gemm.TilesAlongM(swap ? block_n : block_m) *
                              CeilDiv(gemm.n, swap ? block_m : block_n) * gemm.batch;
        AddPipelines(gemm, device, config, tiles, space);
      }
    }
  }
}

}  // namespace kerncache
