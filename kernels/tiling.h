// What follows from applying a config to a problem on a GPU, or why that cannot be done.

#ifndef KERNCACHE_KERNELS_TILING_H_
#define KERNCACHE_KERNELS_TILING_H_

#include <any>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "fmt/core.h"
#include "kerncache/v1/tuner.pb.h"
#include "kernels/cuda/arguments.h"
#include "kernels/device.h"
#include "kernels/gemm.h"

namespace kerncache {

class Family;

struct Tiling {
  // Returns INVALID_ARGUMENT, with the reason, if `config` is impossible.
  static absl::StatusOr<Tiling> From(const Gemm& gemm, const Device& device,
                                     const v1::Config& config);

  int cluster() const { return config.cluster_m() * config.cluster_n() * config.cluster_k(); }

  // Whether the multiply kernel leaves partial sums for a reduce step.
  bool partial() const { return schedule.splits > 1 || reorders; }

  // Whether PDL can slow the kernel down. With PDL its blocks get multiprocessors in the order in
  // which the kernel before it frees them. Unless it needs nearly all, they then pile onto the
  // first ones, and share their bandwidth. A benchmark that launches the kernel back to back with
  // itself does not show that.
  bool IsSensitiveToPdl(const Device& device) const;

  const Family* family = nullptr;
  v1::Config config;  // With nothing left at 0.
  Operand a, b;       // As the kernel takes them, so swapped if the config says so.

  // One block, as the family lays it out.
  int threads = 0;
  int shared_memory = 0;
  int resident_blocks = 1;  // How many fit on one multiprocessor.
  bool persistent = false;  // It takes work tiles until none is left.
  bool reorders = false;  // It makes an NHWC weight gradient, which the reduce step turns to NCHW.
  int64_t partial_column_sums = 0;  // How many rows of them it leaves for a reduce step.
  std::any layout;                  // What only the family needs to know.

  cuda::Schedule schedule = {};
  int grid = 0;
  int concurrent_tiles = 0;  // How many work tiles the whole GPU has under way at once.
};

// For the families' layouts.

inline constexpr int kMaxStages = 16;
inline constexpr int kReservedSharedMemory = 1024;  // What the driver takes for each block.

template <typename... Args>
absl::Status Impossible(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

absl::Status CheckField(std::string_view name, int value, int low, int high, int multiple = 1);

// The size of output.cuh's ReductionTile.
int ReductionTileBytes(int rows, int columns);

// On one multiprocessor.
int BlocksThatFit(const Device& device, int shared_memory);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_TILING_H_
