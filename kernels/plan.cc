#include "kernels/plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/family.h"

namespace kerncache {
namespace {

using Plan = v1::Plan;

constexpr int kWorkspaceAlignment = 256;

cuda::Copy CopyOf(const Operand& operand) {
  if (!operand.packed) return {};
  const int64_t vectors = CeilDiv(operand.inner, 16 / operand.type->size);
  const int64_t outer_stride = operand.k_major ? operand.row_stride : operand.k_stride;
  const int span = outer_stride == 1 ? 2 : vectors;
  const int64_t threads = operand.batches * operand.outer * RoundUp(vectors, span);
  return {.source = {.outer_stride = outer_stride,
                     .inner_stride = operand.k_major ? operand.k_stride : operand.row_stride,
                     .batch_stride = operand.batch_stride},
          .target = MatrixOf(operand),
          .outer = static_cast<int>(operand.outer),
          .inner = static_cast<int>(operand.inner),
          .batch = static_cast<int>(operand.batches),
          .span = span,
          .blocks = static_cast<int>(CeilDiv(threads, cuda::kPackThreads))};
}

class Planner {
 public:
  Planner(const Gemm& gemm, const Device& device) : gemm_(gemm), device_(device) {}

  // Copies the operands that need it, and points their locations at the copies.
  void Pack(const Tiling& tiling, Location& a, Location& b) {
    if (!tiling.a.packed && !tiling.b.packed) return;
    const cuda::PackArguments args = {{CopyOf(tiling.a), CopyOf(tiling.b)}};
    Plan::Step& step = AddStep("pack", PackKernel(gemm_, device_),
                               args.copies[0].blocks + args.copies[1].blocks, cuda::kPackThreads);
    SetArgument(step, args);
    const auto redirect = [&](size_t offset, const Operand& operand, Location& location) {
      if (!operand.packed) return;
      AddPatch(step, offset + offsetof(cuda::Copy, source.data), location);
      location = Reserve(operand.packed_bytes());
      AddPatch(step, offset + offsetof(cuda::Copy, target.data), location);
    };
    redirect(0, tiling.a, a);
    redirect(sizeof(cuda::Copy), tiling.b, b);
  }

  // Returns where the results, or the partial sums, are.
  Location Multiply(const Tiling& t, Location a, Location b) {
    Location output = {Plan::OUTPUT};
    if (t.partial()) {
      output = Reserve(t.schedule.splits * gemm_.batch * gemm_.m *
                       OutputOf(gemm_, /*partial=*/true).row_stride * sizeof(float));
    }
    Plan::Step& step = AddStep("multiply", MultiplyKernel(gemm_, device_, t), t.grid, t.threads);
    step.set_cluster(t.cluster());
    step.set_shared_memory(t.shared_memory);
    t.family->WriteArguments(gemm_, t, {a, b, output}, step);
    return output;
  }

  void Reduce(Location partials, int splits, bool reorder) {
    const int channels = reorder ? gemm_.conv->channels : gemm_.n;
    const cuda::ReduceArguments args = {
        .partials = OutputOf(gemm_, /*partial=*/true),
        .output = OutputOf(gemm_, /*partial=*/false),
        .splits = splits,
        .lanes = std::clamp<int>(std::bit_floor<unsigned>(splits / 4), 1, 32),
        .taps = static_cast<int>(gemm_.n / channels),
        .channels = channels};
    const int64_t threads = gemm_.batch * gemm_.m * args.partials.row_stride / 4 * args.lanes;
    Plan::Step& step = AddStep("reduce", ReduceKernel(gemm_, device_),
                               CeilDiv(threads, cuda::kReduceThreads), cuda::kReduceThreads);
    SetArgument(step, args);
    if (splits > 0) AddPatch(step, offsetof(cuda::ReduceArguments, partials.data), partials);
    PatchOutput(gemm_, step, offsetof(cuda::ReduceArguments, output), {Plan::OUTPUT});
  }

  Draft Finish() && {
    draft_.plan.set_version(1);
    *draft_.plan.mutable_problem() = gemm_.problem;
    for (const Buffer& buffer : gemm_.buffers()) Require(buffer.id, buffer.size, buffer.alignment);
    Require(Plan::WORKSPACE, workspace_, kWorkspaceAlignment);
    return std::move(draft_);
  }

 private:
  Plan::Step& AddStep(const char* entry_point, Kernel kernel, int64_t grid, int block) {
    draft_.kernels.push_back(std::move(kernel));
    Plan::Step& step = *draft_.plan.add_steps();
    step.set_entry_point(entry_point);
    step.set_grid(grid);
    step.set_block(block);
    step.set_cluster(1);
    step.set_early_start(device_.capability >= 90);
    return step;
  }

  Location Reserve(int64_t bytes) {
    const int64_t end = workspace_ + RoundUp(bytes, kWorkspaceAlignment);
    return {Plan::WORKSPACE, std::exchange(workspace_, end)};
  }

  void Require(Plan::Buffer buffer, int64_t size, int alignment) {
    if (size == 0 || draft_.plan.steps().empty()) return;
    Plan::Requirement& requirement = *draft_.plan.add_requirements();
    requirement.set_buffer(buffer);
    requirement.set_size(size);
    requirement.set_alignment(alignment);
  }

  const Gemm& gemm_;
  const Device& device_;
  Draft draft_;
  int64_t workspace_ = 0;
};

}  // namespace

Draft DraftPlan(const Gemm& gemm, const Device& device, const Tiling& tiling) {
  Planner planner(gemm, device);
  Location a = {Plan::A}, b = {Plan::B};
  if (tiling.config.swap_operands()) std::swap(a, b);
  planner.Pack(tiling, a, b);
  const Location output = planner.Multiply(tiling, a, b);
  if (tiling.partial()) planner.Reduce(output, tiling.schedule.splits, tiling.reorders);
  return std::move(planner).Finish();
}

Draft DraftTrivialPlan(const Gemm& gemm, const Device& device) {
  Planner planner(gemm, device);
  if (gemm.output_bytes() > 0) planner.Reduce({}, /*splits=*/0, /*reorder=*/false);
  return std::move(planner).Finish();
}

Plan::Patch& AddPatch(Plan::Step& step, size_t argument_offset, Location location) {
  Plan::Patch& patch = *step.add_patches();
  patch.set_argument_offset(argument_offset);
  patch.set_buffer(location.buffer);
  patch.set_buffer_offset(location.offset);
  return patch;
}

cuda::Matrix MatrixOf(const Operand& operand) {
  return {.outer_stride = operand.outer_stride, .batch_stride = operand.matrix_stride};
}

cuda::Output OutputOf(const Gemm& gemm, bool partial) {
  return {.m = static_cast<int>(gemm.m),
          .n = static_cast<int>(gemm.n),
          .batch = static_cast<int>(gemm.batch),
          .row_stride = static_cast<int>(RoundUp(gemm.n, partial ? 4 : 1))};
}

void PatchOutput(const Gemm& gemm, Plan::Step& step, size_t argument_offset, Location data) {
  AddPatch(step, argument_offset + offsetof(cuda::Output, data), data);
  if (gemm.bias) AddPatch(step, argument_offset + offsetof(cuda::Output, bias), {Plan::BIAS});
}

}  // namespace kerncache
