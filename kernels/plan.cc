#include "kernels/plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "kernels/family.h"
#include "kernels/ranges.h"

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

// A block past the end of its copy does nothing, so counts of blocks may be rounded up.
void OpenCopies(const cuda::PackArguments& args, std::array<bool, 2> open, Plan::Step& step) {
  constexpr int kRows = cuda::kPackThreads / 8;
  Formula grid = {.divisor = kRows, .multiplier = 0};
  for (int i = 0; i < 2; ++i) {
    const cuda::Copy& copy = args.copies[i];
    if (!open[i] || copy.blocks == 0) {
      grid.addend += copy.blocks;
      continue;
    }
    const Formula blocks = {kRows, CeilDiv(int64_t{copy.blocks} * kRows, copy.outer)};
    AddOpenWord(step, i * sizeof(copy) + offsetof(cuda::Copy, outer), kOpenSize);
    AddOpenWord(step, i * sizeof(copy) + offsetof(cuda::Copy, blocks), blocks);
    grid.multiplier += blocks.multiplier;
  }
  if (grid.multiplier > 0) *step.mutable_open_grid() = ToProto(grid);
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
    OpenCopies(args, {tiling.a.open, tiling.b.open}, step);
  }

  // Returns where it leaves the results, or the partial sums.
  MultiplyBuffers Multiply(const Tiling& t, Location a, Location b) {
    const int64_t row = OutputOf(gemm_, /*partial=*/true).row_stride * sizeof(float);
    MultiplyBuffers buffers = {a, b, {Plan::OUTPUT}, Reserve(t.partial_column_sums * row)};
    if (t.partial()) buffers.output = Reserve(t.schedule.splits * gemm_.batch * gemm_.m * row);
    Plan::Step& step = AddStep("multiply", MultiplyKernel(gemm_, device_, t), t.grid, t.threads);
    step.set_cluster(t.cluster());
    step.set_shared_memory(t.shared_memory);
    // A range's plan runs among a model's other kernels. Its least size has the smallest grid.
    if (gemm_.range) {
      const auto least = Tiling::From(gemm_.At(gemm_.range->least), device_, t.config);
      if (least.value_or(t).IsSensitiveToPdl(device_)) step.clear_early_start();
    }
    t.family->WriteArguments(gemm_, t, buffers, step);
    return buffers;
  }

  // Makes an output like that of `gemm`.
  void Reduce(const Gemm& gemm, Location partials, int splits, bool reorder, Location output) {
    const int channels = reorder ? gemm.conv->channels : gemm.n;
    const cuda::ReduceArguments args = {
        .partials = OutputOf(gemm, /*partial=*/true),
        .output = OutputOf(gemm, /*partial=*/false),
        .splits = splits,
        .lanes = std::clamp<int>(std::bit_floor<unsigned>(splits / 4), 1, 32),
        .taps = static_cast<int>(gemm.n / channels),
        .channels = channels};
    const int64_t threads = gemm.batch * gemm.m * args.partials.row_stride / 4 * args.lanes;
    Plan::Step& step = AddStep("reduce", ReduceKernel(gemm, device_),
                               CeilDiv(threads, cuda::kReduceThreads), cuda::kReduceThreads);
    SetArgument(step, args);
    if (splits > 0) AddPatch(step, offsetof(cuda::ReduceArguments, partials.data), partials);
    PatchOutput(gemm, step, offsetof(cuda::ReduceArguments, output), output);
    if (gemm.open(Range::kM)) {  // Here too, spare blocks do nothing.
      AddOpenWord(step, offsetof(cuda::ReduceArguments, partials.m), kOpenSize);
      *step.mutable_open_grid() = ToProto(
          {.multiplier = CeilDiv(threads / gemm.m, cuda::kReduceThreads), .limit = step.grid()});
    }
  }

  void SumColumns(const Tiling& t, Location partials) {
    Gemm one_row = gemm_;
    one_row.m = 1;
    one_row.range.reset();
    Reduce(one_row, partials, t.partial_column_sums, /*reorder=*/false, {Plan::COLUMN_SUMS});
    if (!gemm_.open(Range::kM)) return;
    const int height = t.config.block_m();
    AddOpenWord(
        *draft_.plan.mutable_steps()->rbegin(), offsetof(cuda::ReduceArguments, splits),
        {.divisor = height, .multiplier = t.partial_column_sums / CeilDiv(gemm_.m, height)});
  }

  Draft Finish() && {
    draft_.plan.set_version(gemm_.range ? 2 : 1);
    *draft_.plan.mutable_problem() = gemm_.problem;
    for (const Buffer& buffer : gemm_.buffers()) Require(buffer);
    Require({Plan::WORKSPACE, workspace_, kWorkspaceAlignment});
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
    step.set_early_start(device_.supports_pdl());
    return step;
  }

  Location Reserve(int64_t bytes) {
    const int64_t end = workspace_ + RoundUp(bytes, kWorkspaceAlignment);
    return {Plan::WORKSPACE, std::exchange(workspace_, end)};
  }

  void Require(const Buffer& buffer) {
    if (buffer.size == 0 || draft_.plan.steps().empty()) return;
    Plan::Requirement& requirement = *draft_.plan.add_requirements();
    requirement.set_buffer(buffer.id);
    requirement.set_size(buffer.size);
    requirement.set_alignment(buffer.alignment);
    if (buffer.growth > 0) {
      *requirement.mutable_open_size() = ToProto(
          {.multiplier = buffer.growth, .addend = buffer.size - buffer.growth * gemm_.range->most});
    }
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
  const MultiplyBuffers made = planner.Multiply(tiling, a, b);
  if (tiling.partial()) {
    planner.Reduce(gemm, made.output, tiling.schedule.splits, tiling.reorders, {Plan::OUTPUT});
  }
  if (tiling.partial_column_sums > 0) planner.SumColumns(tiling, made.partial_column_sums);
  return std::move(planner).Finish();
}

Draft DraftTrivialPlan(const Gemm& gemm, const Device& device) {
  Planner planner(gemm, device);
  if (gemm.output_bytes() > 0) {
    planner.Reduce(gemm, {}, /*splits=*/0, /*reorder=*/false, {Plan::OUTPUT});
  }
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
  if (gemm.open(Range::kM))
    AddOpenWord(step, argument_offset + offsetof(cuda::Output, m), kOpenSize);
}

void OpenSchedule(const Gemm& gemm, const Tiling& t, Plan::Step& step, size_t argument_offset) {
  using cuda::Schedule;
  const auto open = [&](size_t field, Formula value) {
    AddOpenWord(step, argument_offset + field, value);
  };
  const v1::Config& c = t.config;
  if (gemm.open(Range::kK)) {
    open(offsetof(Schedule, k), kOpenSize);
    open(offsetof(Schedule, steps), {.divisor = c.block_k()});
    open(offsetof(Schedule, steps_per_batch), {.divisor = c.block_k()});
  } else if (gemm.open(Range::kM)) {
    const bool swapped = c.swap_operands();
    const int tile = swapped ? c.block_n() * c.cluster_n() : c.block_m() * c.cluster_m();
    const int64_t others =
        t.schedule.work_tiles / (swapped ? t.schedule.tiles_n : t.schedule.tiles_m);
    open(swapped ? offsetof(Schedule, n) : offsetof(Schedule, m), kOpenSize);
    open(swapped ? offsetof(Schedule, tiles_n) : offsetof(Schedule, tiles_m), {.divisor = tile});
    open(offsetof(Schedule, work_tiles), {tile, others});
    *step.mutable_open_grid() =
        ToProto({.divisor = tile, .multiplier = others * t.cluster(), .limit = t.grid});
  }
}

}  // namespace kerncache
