#include "kernels/space.h"

#include <algorithm>
#include <utility>

#include "kernels/cost_model.h"
#include "kernels/family.h"

namespace kerncache {

std::optional<Tiling> ConfigSpace::Add(const v1::Config& config) {
  absl::StatusOr<Tiling> tiling = Tiling::From(gemm_, device_, config);
  if (!tiling.ok()) return std::nullopt;
  if (seen_.insert(tiling->config.SerializeAsString()).second) {
    by_cost_.emplace(EstimateMicroseconds(gemm_, device_, *tiling), *tiling);
  }
  return *std::move(tiling);
}

std::vector<Tiling> ConfigSpace::Ranked() && {
  std::vector<Tiling> ranked;
  ranked.reserve(by_cost_.size());
  for (auto& [cost, tiling] : by_cost_) ranked.push_back(std::move(tiling));
  return ranked;
}

bool Wasteful(int64_t size, int block, int granularity) {
  return block > granularity && CeilDiv(size, block) == CeilDiv(size, block - granularity);
}

std::vector<Tiling> RankedTilings(const Gemm& gemm, const Device& device) {
  ConfigSpace space(gemm, device);
  for (const Family* family : Families()) {
    if (family->Takes(gemm)) family->AddConfigs(gemm, device, space);
  }
  return std::move(space).Ranked();
}

std::vector<Tiling> Neighbors(const Gemm& gemm, const Device& device, const Tiling& tiling) {
  ConfigSpace space(gemm, device);
  using Config = v1::Config;
  const Config& c = tiling.config;
  const auto vary = [&](void (Config::*set)(int), std::initializer_list<int> values) {
    for (const int value : values) {
      if (value < 1) continue;
      Config config = c;
      (config.*set)(value);
      if (space.Add(config)) continue;
      config.clear_num_stages();  // A larger tile may fit with fewer.
      config.clear_num_warps();
      space.Add(config);
    }
  };
  const auto [smaller_m, larger_m] = tiling.family->NeighborsOfBlockM(c.block_m());
  const int splits = c.cluster_k() * std::max(1, tiling.schedule.splits / 4);
  vary(&Config::set_block_m, {smaller_m, larger_m});
  vary(&Config::set_block_n, {c.block_n() - 16, c.block_n() - 8, c.block_n() + 16});
  vary(&Config::set_block_k, {c.block_k() / 2, c.block_k() * 2});
  vary(&Config::set_num_warps, {c.num_warps() / 2, c.num_warps() * 2});
  vary(&Config::set_num_stages, {c.num_stages() - 1, c.num_stages() + 1, c.num_stages() / 2});
  vary(&Config::set_split_k, {c.split_k() - splits, c.split_k() + splits, c.split_k() * 2});
  vary(&Config::set_cluster_m, {c.cluster_m() / 2, c.cluster_m() * 2});
  vary(&Config::set_cluster_n, {c.cluster_n() / 2, c.cluster_n() * 2});
  if (tiling.schedule.work_tiles > tiling.concurrent_tiles) {
    vary(&Config::set_group_m, {c.group_m() / 2, c.group_m() * 2});
  } else {  // The order then only decides which tiles are on neighboring multiprocessors.
    vary(&Config::set_group_m, {1});
  }
  return std::move(space).Ranked();
}

}  // namespace kerncache
