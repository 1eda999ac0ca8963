// A family is one multiply kernel, with all that the host knows of it, in a folder of its own. The
// rest of the tuner knows only this interface. To add one, give it a value in Config.Family and a
// place in Families().

#ifndef KERNCACHE_KERNELS_FAMILY_H_
#define KERNCACHE_KERNELS_FAMILY_H_

#include <span>

#include "absl/status/status.h"
#include "kernels/cost_model.h"
#include "kernels/kernel.h"
#include "kernels/plan.h"
#include "kernels/space.h"
#include "kernels/tiling.h"

namespace kerncache {

// Stateless, and lives as long as the program.
class Family {
 public:
  virtual ~Family() = default;

  virtual v1::Config::Family id() const = 0;

  // Whether the problem is of its kind. The other methods get no other.
  virtual bool Takes(const Gemm& gemm) const {
    return !gemm.scaled() && !gemm.groups && !gemm.epilogue;
  }

  // Adds the configs that are worth a try. `space` has those of the families before this one.
  virtual void AddConfigs(const Gemm& gemm, const Device& device, ConfigSpace& space) const = 0;

  // The values of block_m on either side of this one.
  virtual std::pair<int, int> NeighborsOfBlockM(int block_m) const = 0;

  // Chooses what the config leaves at 0, and lays out one block. Returns INVALID_ARGUMENT, with the
  // reason, if the kernel cannot do this problem, on this GPU, with this config.
  virtual absl::Status LayOut(const Gemm& gemm, const Device& device, Tiling& tiling) const = 0;

  // The rest take a tiling that LayOut() accepted.

  virtual BlockCosts Costs(const Gemm& gemm, const Tiling& tiling) const = 0;

  // Adds the kernel's own definitions, and includes its source.
  virtual void Define(const Gemm& gemm, const Tiling& tiling, KernelSource& source) const = 0;

  // Writes the kernel's parameter, the patches to it, and for a range its open words.
  virtual void WriteArguments(const Gemm& gemm, const Tiling& tiling,
                              const MultiplyBuffers& buffers, v1::Plan::Step& step) const = 0;
};

// The fastest first.
std::span<const Family* const> Families();

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_FAMILY_H_
