// Which configs are worth a try.

#ifndef KERNCACHE_KERNELS_SPACE_H_
#define KERNCACHE_KERNELS_SPACE_H_

#include <vector>

#include "kernels/device.h"
#include "kernels/gemm.h"
#include "kernels/tiling.h"

namespace kerncache {

// Returns every sensible way to compute `gemm`, in the order that the cost model expects.
std::vector<Tiling> RankedTilings(const Gemm& gemm, const Device& device);

// Returns those that differ from `tiling` by one step in one setting.
std::vector<Tiling> Neighbors(const Gemm& gemm, const Device& device, const Tiling& tiling);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_SPACE_H_
