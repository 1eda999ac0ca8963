// Which configs of the mma kernel are worth a try.

#include <bit>

#include "kernels/mma/family.h"
#include "kernels/presets.h"

namespace kerncache {

void MmaFamily::AddConfigs(const Gemm& gemm, const Device&, ConfigSpace& space) const {
  if (!space.empty() && !gemm.conv) return;  // On matrices, any earlier family is faster.
  const bool convolution = gemm.problem.has_conv2d_weight_grad();
  for (const v1::Config& config : *Preset(convolution ? "conv2d-bwd" : "mma")) space.Add(config);

  v1::Config config;
  for (const int block_m : {16, 32, 64, 128, 256}) {
    if (block_m > 16 && block_m / 2 >= gemm.m) break;
    config.set_block_m(block_m);
    for (int block_n = 16; block_n <= 256; block_n += 16) {
      if (!std::has_single_bit<unsigned>(block_n) && Wasteful(gemm.n, block_n, 16)) continue;
      config.set_block_n(block_n);
      for (const int k_bytes : {64, 128}) {
        config.set_block_k(k_bytes / gemm.a.type->size);
        for (const int warps : {4, 8}) {
          config.set_num_warps(warps);
          for (const int split : {0, 1}) {
            config.set_split_k(split);
            config.set_num_stages(
                gemm.conv && gemm.b.k_major ? 2 : 3);  // Gathers prefetch only one step.
            space.Add(config);
          }
        }
      }
    }
  }
}

}  // namespace kerncache
