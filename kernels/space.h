// Which configs are worth a try.

#ifndef KERNCACHE_KERNELS_SPACE_H_
#define KERNCACHE_KERNELS_SPACE_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/device.h"
#include "kernels/gemm.h"
#include "kernels/tiling.h"

namespace kerncache {

// Collects the configs that are possible, each once. `gemm` and `device` must outlive it.
class ConfigSpace {
 public:
  ConfigSpace(const Gemm& gemm, const Device& device) : gemm_(gemm), device_(device) {}

  // Returns nothing if the config is impossible.
  std::optional<Tiling> Add(const v1::Config& config);

  bool empty() const { return by_cost_.empty(); }

  // In the order that the cost model expects.
  std::vector<Tiling> Ranked() &&;

 private:
  const Gemm& gemm_;
  const Device& device_;
  std::set<std::string> seen_;
  std::multimap<double, Tiling> by_cost_;
};

// Whether a smaller block would cover `size` in as few tiles.
bool Wasteful(int64_t size, int block, int granularity);

// Returns every sensible way to compute `gemm`, in the order that the cost model expects.
std::vector<Tiling> RankedTilings(const Gemm& gemm, const Device& device);

// Returns those that differ from `tiling` by one step in one setting.
std::vector<Tiling> Neighbors(const Gemm& gemm, const Device& device, const Tiling& tiling);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_SPACE_H_
