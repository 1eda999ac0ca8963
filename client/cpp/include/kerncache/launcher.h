// Running the GEMMs that a daemon serves. This library needs neither gRPC nor, until it is used, an
// NVIDIA driver.
//
//   const v1::TuneResult result = client.Tune(request)->result();
//   const Launcher launcher = *Launcher::Load(result.plan());
//   const absl::Status status = launcher.Launch(
//       {.a = {a, a_size}, .b = {b, b_size}, .output = {c, c_size},
//        .workspace = {scratch, launcher.workspace_size()}}, stream);

#ifndef KERNCACHE_LAUNCHER_H_
#define KERNCACHE_LAUNCHER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"

struct CUstream_st;  // What both CUstream and cudaStream_t point to.
struct KerncachePlan;

namespace kerncache {

// Memory on the GPU that the caller owns. The size is in bytes.
struct DeviceSpan {
  const void* data = nullptr;
  size_t size = 0;
};

// Those that the plan does not use may stay empty.
struct LaunchBuffers {
  DeviceSpan a, b, bias, output, workspace;
  DeviceSpan a_scales = {}, b_scales = {}, offsets = {};
  // For an epilogue: INPUT_1 to INPUT_3, OUTPUT_2 and OUTPUT_3, and COLUMN_SUMS.
  std::array<DeviceSpan, 3> inputs = {};
  std::array<DeviceSpan, 2> more_outputs = {};
  DeviceSpan column_sums = {};
};

// Owns a plan's kernels, loaded into one CUDA context. That context must be current for every call,
// and the launcher must outlive its launches and any graph that captured them. Thread-safe.
class Launcher {
 public:
  // Returns UNIMPLEMENTED for a plan that this library does not fully understand.
  static absl::StatusOr<Launcher> Load(v1::Plan plan);
  // Also takes a plan for a range, which then computes the GEMM that has this m or k.
  static absl::StatusOr<Launcher> Load(v1::Plan plan, int64_t open_size);

  const v1::Plan& plan() const { return plan_; }
  size_t workspace_size() const;

  // Queues the plan's steps, even if it prefers cuBLAS. The operands must have the strides in
  // plan().problem(). Buffers that are too small, misaligned or overlapping are INVALID_ARGUMENT,
  // and nothing is launched.
  absl::Status Launch(const LaunchBuffers& buffers, CUstream_st* stream) const;

 private:
  Launcher() = default;

  v1::Plan plan_;
  std::shared_ptr<KerncachePlan> loaded_;
  int64_t open_size_ = 0;
};

}  // namespace kerncache

#endif  // KERNCACHE_LAUNCHER_H_
