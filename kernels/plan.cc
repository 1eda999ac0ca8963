#include "kernels/plan.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <type_traits>
#include <utility>

namespace kerncache {
namespace {

using v1::Plan;

// Values of the driver's CUtensorMap enums, which are part of its binary interface.
constexpr int kTensorMapUint16 = 1;
constexpr int kTensorMapTf32 = 11;  // Rounds as it loads.
constexpr int kPromoteTo256Bytes = 3;
int SwizzleOf(int bytes) { return std::countr_zero<unsigned>(bytes / 16); }

constexpr int kWorkspaceAlignment = 256;

struct Location {
  Plan::Buffer buffer;
  int64_t offset = 0;
};

Plan::Patch& AddPatch(Plan::Step& step, size_t argument_offset, Location location) {
  Plan::Patch& patch = *step.add_patches();
  patch.set_argument_offset(argument_offset);
  patch.set_buffer(location.buffer);
  patch.set_buffer_offset(location.offset);
  return patch;
}

cuda::Matrix MatrixOf(const Operand& operand) {
  return {.line_stride = operand.line_stride, .batch_stride = operand.plane_stride};
}

// Whether L2 may drop `operand` first: it is the bulk of the data, and all who read a part of it do
// so at the same time.
bool Streams(const Tiling& t, const Operand& operand, const Operand& other) {
  return operand.bytes >= 2 * other.bytes &&
         (t.schedule.pieces <= t.concurrent_pieces || other.rows <= 128);
}

int PrefetchSteps(const Gemm& gemm, const Tiling& t) {
  const v1::Config& c = t.config;
  constexpr int64_t kPrefetchBytes = 2 << 20;
  const int64_t rows = std::min((gemm.m + gemm.n) * gemm.batch * c.split_k(),
                                int64_t{t.grid} * (c.block_m() + c.block_n()));
  return std::min<int64_t>(CeilDiv(kPrefetchBytes, rows * c.block_k() * gemm.element_size), 32);
}

class Planner {
 public:
  Planner(const Gemm& gemm, const Device& device) : gemm_(gemm), device_(device) {}

  // Returns where the multiply kernel finds `operand`.
  Location Pack(const Operand& operand, Plan::Buffer buffer) {
    if (!operand.packed) return {buffer};
    const cuda::PackArguments args = {
        .source = {.line_stride = operand.k_major ? operand.row_stride : operand.k_stride,
                   .element_stride = operand.k_major ? operand.k_stride : operand.row_stride,
                   .batch_stride = operand.batch_stride},
        .target = MatrixOf(operand),
        .lines = static_cast<int>(operand.k_major ? operand.rows : gemm_.k),
        .length = static_cast<int>(operand.k_major ? gemm_.k : operand.rows),
        .batch = static_cast<int>(operand.batches)};
    const int64_t lines = operand.batches * args.lines;
    const int64_t vectors = lines * CeilDiv(args.length, 16 / gemm_.element_size);
    const Location copy = Reserve(lines * operand.line_stride * gemm_.element_size);

    Plan::Step& step = AddStep("pack", PackKernel(gemm_, device_), args,
                               CeilDiv(vectors, cuda::kPackThreads), cuda::kPackThreads);
    AddPatch(step, offsetof(cuda::PackArguments, source.data), {buffer});
    AddPatch(step, offsetof(cuda::PackArguments, target.data), copy);
    return copy;
  }

  // Returns where the sums are.
  Location Multiply(const Tiling& tiling, Location a, Location b) {
    const cuda::Output output = OutputOf(tiling.partial());
    const Location sums = tiling.partial() ? Reserve(tiling.schedule.splits * gemm_.batch *
                                                     gemm_.m * output.row_stride * sizeof(float))
                                           : Location{Plan::OUTPUT};
    if (tiling.config.swap_operands()) std::swap(a, b);
    if (tiling.wgmma()) {
      Wgmma(tiling, a, b, output, sums);
    } else {
      Mma(tiling, a, b, output, sums);
    }
    return sums;
  }

  void Reduce(Location partials, int splits) {
    const cuda::ReduceArguments args = {
        .partials = OutputOf(/*partial=*/true),
        .output = OutputOf(/*partial=*/false),
        .splits = splits,
        .lanes = std::clamp<int>(std::bit_floor<unsigned>(splits / 4), 1, 32)};
    const int64_t threads = gemm_.batch * gemm_.m * args.partials.row_stride / 4 * args.lanes;
    Plan::Step& step = AddStep("reduce", ReduceKernel(gemm_, device_), args,
                               CeilDiv(threads, cuda::kReduceThreads), cuda::kReduceThreads);
    if (splits > 0) AddPatch(step, offsetof(cuda::ReduceArguments, partials.data), partials);
    PatchOutput(step, offsetof(cuda::ReduceArguments, output), {Plan::OUTPUT});
  }

  Draft Finish() && {
    draft_.plan.set_version(1);
    *draft_.plan.mutable_problem() = gemm_.problem;
    Require(Plan::A, gemm_.a.bytes, gemm_.a.misaligned ? gemm_.element_size : 16);
    Require(Plan::B, gemm_.b.bytes, gemm_.b.misaligned ? gemm_.element_size : 16);
    Require(Plan::BIAS, gemm_.bias ? gemm_.n * gemm_.element_size : 0, gemm_.element_size);
    Require(Plan::OUTPUT, gemm_.output_bytes(), 16);
    Require(Plan::WORKSPACE, workspace_, kWorkspaceAlignment);
    return std::move(draft_);
  }

 private:
  void Mma(const Tiling& t, Location a, Location b, cuda::Output output, Location sums) {
    const cuda::MmaArguments args = {.a = MatrixOf(t.a),
                                     .b = MatrixOf(t.b),
                                     .window = gemm_.window.value_or(cuda::Window{}),
                                     .output = output,
                                     .schedule = t.schedule};
    Plan::Step& step = AddMultiplyStep(t, args);
    AddPatch(step, offsetof(cuda::MmaArguments, a.data), a);
    AddPatch(step, offsetof(cuda::MmaArguments, b.data), b);
    PatchOutput(step, offsetof(cuda::MmaArguments, output), sums);
  }

  void Wgmma(const Tiling& t, Location a, Location b, cuda::Output output, Location sums) {
    const v1::Config& c = t.config;
    const cuda::WgmmaArguments args = {
        .output = output,
        .schedule = t.schedule,
        .pipeline = {.stages = c.num_stages(),
                     .store_slots = t.store_slots,
                     .barrier_offset = t.table_offset,
                     .cluster_m = c.cluster_m(),
                     .cluster_n = c.cluster_n(),
                     .cluster_k = c.cluster_k(),
                     .prefetch_steps = PrefetchSteps(gemm_, t)},
        .a_batched = t.a.batches > 1,
        .b_batched = t.b.batches > 1,
        .a_streams = Streams(t, t.a, t.b),
        .b_streams = Streams(t, t.b, t.a),
        .c_streams = gemm_.output_bytes() > 16 << 20};
    Plan::Step& step = AddMultiplyStep(t, args);
    const auto map_operand = [&](size_t offset, Location at, const Operand& operand, int rows,
                                 int sharers) {
      const int lines = (operand.k_major ? rows : c.block_k()) / sharers;
      *AddPatch(step, offset, at).mutable_tensor_map() =
          MapOf(operand, gemm_.k, 128 / gemm_.element_size, lines);
    };
    map_operand(offsetof(cuda::WgmmaArguments, a), a, t.a, c.block_m(), c.cluster_n());
    map_operand(offsetof(cuda::WgmmaArguments, b), b, t.b, c.block_n(), c.cluster_m());
    if (t.store_slots > 0 && gemm_.n % 8 == 0) {
      const Operand result = {.rows = gemm_.m,
                              .batches = gemm_.batch,
                              .line_stride = gemm_.n,
                              .plane_stride = gemm_.m * gemm_.n};
      *AddPatch(step, offsetof(cuda::WgmmaArguments, c), sums).mutable_tensor_map() =
          MapOf(result, gemm_.n, t.store_width, 16);
    }
    PatchOutput(step, offsetof(cuda::WgmmaArguments, output), sums);
  }

  // Describes matrices of `matrix.rows` by `columns`, copied in boxes of `lines` by `length`.
  Plan::TensorMap MapOf(const Operand& matrix, int64_t columns, int length, int lines) const {
    Plan::TensorMap map;
    map.set_data_type(gemm_.element_size == 2 ? kTensorMapUint16 : kTensorMapTf32);
    map.add_sizes(matrix.k_major ? columns : matrix.rows);
    map.add_sizes(matrix.k_major ? matrix.rows : columns);
    map.add_sizes(matrix.batches);
    map.add_strides(matrix.line_stride * gemm_.element_size);
    map.add_strides(matrix.batches > 1 ? matrix.plane_stride * gemm_.element_size : map.strides(0));
    for (const int size : {length, lines, 1}) map.add_box(size);
    map.set_swizzle(SwizzleOf(length * gemm_.element_size));
    map.set_l2_promotion(kPromoteTo256Bytes);
    return map;
  }

  cuda::Output OutputOf(bool partial) const {
    return {.m = static_cast<int>(gemm_.m),
            .n = static_cast<int>(gemm_.n),
            .batch = static_cast<int>(gemm_.batch),
            .row_stride = static_cast<int>(RoundUp(gemm_.n, partial ? 4 : 1))};
  }

  void PatchOutput(Plan::Step& step, size_t offset, Location data) const {
    AddPatch(step, offset + offsetof(cuda::Output, data), data);
    if (gemm_.bias) AddPatch(step, offset + offsetof(cuda::Output, bias), {Plan::BIAS});
  }

  template <typename Arguments>
  Plan::Step& AddMultiplyStep(const Tiling& t, const Arguments& args) {
    Plan::Step& step =
        AddStep("multiply", MultiplyKernel(gemm_, device_, t), args, t.grid, t.threads);
    step.set_cluster(t.cluster());
    step.set_shared_memory(t.shared_memory);
    return step;
  }

  template <typename Arguments>
  Plan::Step& AddStep(const char* entry_point, Kernel kernel, const Arguments& args, int64_t grid,
                      int block) {
    static_assert(std::has_unique_object_representations_v<Arguments>,
                  "padding would leak the daemon's memory into plans");
    draft_.kernels.push_back(std::move(kernel));
    Plan::Step& step = *draft_.plan.add_steps();
    step.set_entry_point(entry_point);
    step.set_grid(grid);
    step.set_block(block);
    step.set_cluster(1);
    step.set_early_start(device_.capability >= 90);
    step.set_argument(&args, sizeof(args));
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
  const Location a = planner.Pack(gemm.a, Plan::A);
  const Location b = planner.Pack(gemm.b, Plan::B);
  const Location sums = planner.Multiply(tiling, a, b);
  if (tiling.partial()) planner.Reduce(sums, tiling.schedule.splits);
  return std::move(planner).Finish();
}

Draft DraftTrivialPlan(const Gemm& gemm, const Device& device) {
  Planner planner(gemm, device);
  if (gemm.output_bytes() > 0) planner.Reduce({}, /*splits=*/0);
  return std::move(planner).Finish();
}

}  // namespace kerncache
