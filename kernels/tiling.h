// What follows from applying a config to a problem on a GPU, or why that cannot be done.

#ifndef KERNCACHE_KERNELS_TILING_H_
#define KERNCACHE_KERNELS_TILING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"
#include "kernels/cuda/arguments.h"
#include "kernels/device.h"
#include "kernels/gemm.h"

namespace kerncache {

struct Tiling {
  // Returns INVALID_ARGUMENT, with the reason, if `config` is impossible.
  static absl::StatusOr<Tiling> From(const Gemm& gemm, const Device& device,
                                     const v1::Config& config);

  bool wgmma() const { return config.family() == v1::Config::WGMMA; }
  int cluster() const { return config.cluster_m() * config.cluster_n() * config.cluster_k(); }

  // Whether the multiply kernel leaves partial sums for a reduce step.
  bool partial() const { return schedule.splits > 1 || reorders; }

  v1::Config config;  // With nothing left at 0.
  Operand a, b;       // As the kernel takes them, so swapped if the config says so.
  cuda::Schedule schedule = {};

  int grid = 0;
  int threads = 0;
  int resident_blocks = 1;    // How many fit on one multiprocessor.
  int concurrent_pieces = 0;  // How many the whole GPU works on at once.

  int shared_memory = 0;
  int table_offset = 0;  // Of wgmma's barriers, or of mma's filter taps.

  // MMA only.
  int warps_m = 1, warps_n = 1;

  // WGMMA only.
  bool reorders = false;  // It makes an NHWC weight gradient, which the reduce step turns to NCHW.
  int register_blocks = 1;  // How many blocks the registers must suffice for.
  int store_slots = 0;      // With none, results do not pass through shared memory.
  int store_width = 16;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_TILING_H_
