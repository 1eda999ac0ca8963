#include "kernels/space.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "kernels/cost_model.h"
#include "kernels/presets.h"

namespace kerncache {
namespace {

using Config = v1::Config;

// Collects the configs that are possible, each once.
class Collection {
 public:
  Collection(const Gemm& gemm, const Device& device) : gemm_(gemm), device_(device) {}

  std::optional<Tiling> Add(const Config& config) {
    absl::StatusOr<Tiling> tiling = Tiling::From(gemm_, device_, config);
    if (!tiling.ok()) return std::nullopt;
    if (seen_.insert(tiling->config.SerializeAsString()).second) {
      by_cost_.emplace(EstimateMicroseconds(gemm_, device_, *tiling), *tiling);
    }
    return *std::move(tiling);
  }

  std::vector<Tiling> Ranked() && {
    std::vector<Tiling> ranked;
    ranked.reserve(by_cost_.size());
    for (auto& [cost, tiling] : by_cost_) ranked.push_back(std::move(tiling));
    return ranked;
  }

  bool empty() const { return by_cost_.empty(); }

 private:
  const Gemm& gemm_;
  const Device& device_;
  std::set<std::string> seen_;
  std::multimap<double, Tiling> by_cost_;
};

// Whether a smaller block would cover `size` in as few tiles.
bool Wasteful(int64_t size, int block, int granularity) {
  return block > granularity && CeilDiv(size, block) == CeilDiv(size, block - granularity);
}

// Adds `config` with as many stages as fit, and with fewer: too many loads in flight slow memory
// down, and two small blocks can share a multiprocessor.
std::optional<Tiling> AddWithStages(Config config, Collection& all) {
  std::optional<Tiling> deep = all.Add(config);
  if (!deep || deep->config.num_stages() < 6) return deep;
  for (const int quarters : {2, 3}) {
    config.set_num_stages(deep->config.num_stages() * quarters / 4);
    all.Add(config);
  }
  return deep;
}

// Adds the ways for blocks with one tile shape to work together.
void AddWgmmaTeams(const Device& device, Config config, Collection& all) {
  const std::optional<Tiling> alone = AddWithStages(config, all);
  if (!alone) return;
  const cuda::Schedule& schedule = alone->schedule;
  const int fill = std::min(device.multiprocessors / schedule.pieces, schedule.steps / 2);

  for (const auto& [m, n] : {std::pair(1, 1), {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {2, 4}}) {
    if (schedule.tiles_m < m || schedule.tiles_n < n) continue;
    // Large clusters strand multiprocessors, so they are for when some would be idle anyway.
    if (m * n > 2 && schedule.pieces > device.multiprocessors) continue;
    Config team = config;
    team.set_cluster_m(m);
    team.set_cluster_n(n);
    AddWithStages(team, all);
    if (fill < 2 || config.ping_pong()) continue;
    team.set_split_k(fill);
    AddWithStages(team, all);
  }

  for (const int cluster : {2, 3, 4, 8}) {
    if (cluster > 2 * fill + 2 || schedule.pieces > device.multiprocessors) break;
    config.set_cluster_k(cluster);
    config.set_split_k(cluster);
    const std::optional<Tiling> team = AddWithStages(config, all);
    if (!team || cluster > 4 || fill < 2 * cluster) continue;
    config.set_split_k(team->concurrent_pieces / schedule.pieces * cluster);
    AddWithStages(config, all);
  }
}

// Ping-pong is for blocks with several tiles, and long steps are for small tiles, which would
// spend most of a short step on its barriers.
void AddWgmmaPipelines(const Gemm& gemm, const Device& device, Config config, int64_t tiles,
                       Collection& all) {
  config.set_block_k(128 / gemm.element_size);
  AddWgmmaTeams(device, config, all);
  if (tiles > device.multiprocessors) {
    config.set_ping_pong(true);
    AddWgmmaTeams(device, config, all);
  } else if (config.block_m() + config.block_n() <= 192) {
    config.set_block_k(2 * config.block_k());
    AddWgmmaTeams(device, config, all);
  }
}

void AddWgmma(const Gemm& gemm, const Device& device, Collection& all) {
  Config config;
  config.set_family(Config::WGMMA);
  for (const bool swap : {false, true}) {
    if (swap && gemm.m > 1024) continue;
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
        const int64_t tiles = CeilDiv(rows, block_m) * CeilDiv(columns, block_n) * gemm.batch;
        AddWgmmaPipelines(gemm, device, config, tiles, all);
      }
    }
  }
}

void AddMma(const Gemm& gemm, Collection& all) {
  const bool convolution = gemm.problem.has_conv2d_weight_grad();
  for (const Config& config : *Preset(convolution ? "conv2d-bwd" : "mma")) all.Add(config);

  Config config;
  for (const int block_m : {16, 32, 64, 128, 256}) {
    if (block_m > 16 && block_m / 2 >= gemm.m) break;
    config.set_block_m(block_m);
    for (int block_n = 16; block_n <= 256; block_n += 16) {
      if (!std::has_single_bit<unsigned>(block_n) && Wasteful(gemm.n, block_n, 16)) continue;
      config.set_block_n(block_n);
      for (const int line_bytes : {64, 128}) {
        config.set_block_k(line_bytes / gemm.element_size);
        for (const int warps : {4, 8}) {
          config.set_num_warps(warps);
          for (const int split : {0, 1}) {
            config.set_split_k(split);
            config.set_num_stages(gemm.window && gemm.b.k_major ? 2 : 3);  // Gathers run one ahead.
            all.Add(config);
          }
        }
      }
    }
  }
}

}  // namespace

std::vector<Tiling> RankedTilings(const Gemm& gemm, const Device& device) {
  Collection all(gemm, device);
  AddWgmma(gemm, device, all);
  if (all.empty() || gemm.window) AddMma(gemm, all);
  return std::move(all).Ranked();
}

std::vector<Tiling> Neighbors(const Gemm& gemm, const Device& device, const Tiling& tiling) {
  Collection all(gemm, device);
  const Config& c = tiling.config;
  const auto vary = [&](void (Config::*set)(int), std::initializer_list<int> values) {
    for (const int value : values) {
      if (value < 1) continue;
      Config config = c;
      (config.*set)(value);
      if (all.Add(config)) continue;
      config.clear_num_stages();  // A larger tile may fit with fewer.
      config.clear_num_warps();
      all.Add(config);
    }
  };
  const int more_m = tiling.wgmma() ? 64 : c.block_m(), less_m = tiling.wgmma() ? 64 : more_m / 2;
  const int splits = c.cluster_k() * std::max(1, tiling.schedule.splits / 4);
  vary(&Config::set_block_m, {c.block_m() - less_m, c.block_m() + more_m});
  vary(&Config::set_block_n, {c.block_n() - 16, c.block_n() - 8, c.block_n() + 16});
  vary(&Config::set_block_k, {c.block_k() / 2, c.block_k() * 2});
  vary(&Config::set_num_warps, {c.num_warps() / 2, c.num_warps() * 2});
  vary(&Config::set_num_stages, {c.num_stages() - 1, c.num_stages() + 1, c.num_stages() / 2});
  vary(&Config::set_split_k, {c.split_k() - splits, c.split_k() + splits, c.split_k() * 2});
  vary(&Config::set_cluster_m, {c.cluster_m() / 2, c.cluster_m() * 2});
  vary(&Config::set_cluster_n, {c.cluster_n() / 2, c.cluster_n() * 2});
  if (tiling.schedule.pieces > tiling.concurrent_pieces) {
    vary(&Config::set_group_m, {c.group_m() / 2, c.group_m() * 2});
  } else {  // The order then only decides which tiles are on neighboring multiprocessors.
    vary(&Config::set_group_m, {1});
  }
  return std::move(all).Ranked();
}

}  // namespace kerncache
