#include "kerncache/launcher.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "common/status.h"
#include "fmt/core.h"
#include "kernels/launch/interface.h"

namespace kerncache {
namespace {

constexpr int kCurrentContext = -1;

absl::Status ToStatus(int code) {
  return {static_cast<absl::StatusCode>(code), code == 0 ? "" : kerncache_last_error()};
}

bool HasUnknownFields(v1::Problem problem) {
  const size_t size = problem.ByteSizeLong();
  problem.DiscardUnknownFields();
  return problem.ByteSizeLong() != size;
}

absl::Status CheckOpenSize(const v1::Plan& plan, int64_t size) {
  const v1::Matmul& matmul = plan.problem().matmul();
  const int64_t least = std::max(matmul.least_m(), matmul.least_k());
  const int64_t most = matmul.least_m() > 0 ? matmul.m() : matmul.k();
  if (plan.version() == 1 || (size > 0 && size >= least && size <= most)) return absl::OkStatus();
  if (size == 0) return absl::UnimplementedError("the plan is for a range, and needs a size");
  return absl::InvalidArgumentError(
      fmt::format("the plan serves the sizes from {} to {}, not {}", least, most, size));
}

}  // namespace

absl::StatusOr<Launcher> Launcher::Load(v1::Plan plan) { return Load(std::move(plan), 0); }

absl::StatusOr<Launcher> Launcher::Load(v1::Plan plan, int64_t open_size) {
  if (HasUnknownFields(plan.problem())) {
    return absl::UnimplementedError("the plan's problem is newer than this client");
  }
  const std::string bytes = plan.SerializeAsString();
  KerncachePlan* read = nullptr;
  KC_RETURN_IF_ERROR(ToStatus(kerncache_read_plan(bytes.data(), bytes.size(), &read)));
  Launcher launcher;
  launcher.loaded_.reset(read, kerncache_free_plan);
  KC_RETURN_IF_ERROR(CheckOpenSize(plan, open_size));
  KC_RETURN_IF_ERROR(ToStatus(kerncache_load(read, kCurrentContext)));
  launcher.plan_ = std::move(plan);
  launcher.open_size_ = open_size;
  return launcher;
}

size_t Launcher::workspace_size() const { return kerncache_workspace_size(loaded_.get()); }

absl::Status Launcher::Launch(const LaunchBuffers& buffers, CUstream_st* stream) const {
  const auto of = [](DeviceSpan span) { return KerncacheBuffer{span.data, span.size}; };
  const KerncacheBuffer list[] = {of(buffers.a),
                                  of(buffers.b),
                                  of(buffers.bias),
                                  of(buffers.output),
                                  of(buffers.workspace),
                                  of(buffers.a_scales),
                                  of(buffers.b_scales),
                                  of(buffers.offsets),
                                  of(buffers.inputs[0]),
                                  of(buffers.inputs[1]),
                                  of(buffers.inputs[2]),
                                  of(buffers.more_outputs[0]),
                                  of(buffers.more_outputs[1]),
                                  of(buffers.column_sums)};
  return ToStatus(
      kerncache_launch(loaded_.get(), kCurrentContext, open_size_, list, std::size(list), stream));
}

}  // namespace kerncache
