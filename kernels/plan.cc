#include "kernels/plan.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <type_traits>
#include <utility>

namespace kerncache {
namespace {

using Plan = v1::Plan;

// Values of the driver's CUtensorMap enums, which are part of its binary interface.
constexpr int kTensorMapUint16 = 1;
constexpr int kTensorMapTf32 = 11;  // Rounds as it loads.
constexpr int kPromoteTo128Bytes = 2;
int SwizzleOf(int bytes) { return std::countr_zero<unsigned>(bytes / 16); }

constexpr int kWorkspaceAlignment = 256;
constexpr int64_t kL2Size = 50 << 20;  // On sm_90.
constexpr int64_t kSmallOutput = 1 << 20;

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

// An operand of the wgmma kernel, which takes it in tiles of `tile_rows`.
struct Side {
  const Operand& operand;
  int tile_rows;
  int sharers;  // How many blocks of a cluster need the same tile.
  bool along_output_rows;
};

// Whether the operand should be first to leave L2.
bool Streams(const Gemm& gemm, const Tiling& t, const Operand& operand, const Side& other) {
  // Results would pile up in its place. That helps only while the caller reuses their buffers, as
  // the tuner does, and otherwise costs as much.
  if (operand.bytes > kL2Size && gemm.output_bytes() > kSmallOutput) return false;
  // All that need a part of it must do so at about the same time.
  return t.schedule.pieces <= t.concurrent_pieces ||
         (other.operand.rows <= other.tile_rows && other.operand.batches <= operand.batches);
}

cuda::Feed FeedOf(const Gemm& gemm, const Tiling& t, const Side& side, const Side& other) {
  const Operand& operand = side.operand;
  // A tile must start at a multiple of 16 bytes wherever its rows lie side by side in memory.
  const int multiple = operand.k_major && side.along_output_rows ? 1 : 8;
  const int64_t rows = RoundUp(operand.rows, side.sharers == 1 ? 1 : 8 * side.sharers);
  const int64_t lines =
      operand.k_major ? std::min<int64_t>(rows, side.tile_rows) : t.config.block_k();
  return {.last_tile = static_cast<int>(
              std::max<int64_t>(RoundUp(operand.rows, multiple) - side.tile_rows, 0)),
          .lines = static_cast<int>(lines / side.sharers),
          .batched = operand.batches > 1,
          .streams = Streams(gemm, t, operand, other)};
}

// How many bytes the feed brings into one stage.
int LoadBytes(const Gemm& gemm, const Tiling& t, const Side& side, const cuda::Feed& feed) {
  const int rows = side.operand.k_major ? feed.lines * side.sharers : RoundUp(side.tile_rows, 64);
  return rows * t.config.block_k() * gemm.element_size;
}

class Planner {
 public:
  Planner(const Gemm& gemm, const Device& device) : gemm_(gemm), device_(device) {}

  // Copies the operands that need it, and points their locations at the copies.
  void Pack(const Tiling& tiling, Location& a, Location& b) {
    if (!tiling.a.packed && !tiling.b.packed) return;
    const cuda::PackArguments args = {{CopyOf(tiling.a), CopyOf(tiling.b)}};
    Plan::Step& step = AddStep("pack", PackKernel(gemm_, device_), args,
                               args.copies[0].blocks + args.copies[1].blocks, cuda::kPackThreads);
    const auto redirect = [&](size_t offset, const Operand& operand, Location& location) {
      if (!operand.packed) return;
      AddPatch(step, offset + offsetof(cuda::Copy, source.data), location);
      location =
          Reserve(operand.batches * operand.lines * operand.line_stride * gemm_.element_size);
      AddPatch(step, offset + offsetof(cuda::Copy, target.data), location);
    };
    redirect(0, tiling.a, a);
    redirect(sizeof(cuda::Copy), tiling.b, b);
  }

  // Returns where the sums are.
  Location Multiply(const Tiling& tiling, Location a, Location b) {
    const cuda::Output output = OutputOf(tiling.partial());
    const Location sums = tiling.partial() ? Reserve(tiling.schedule.splits * gemm_.batch *
                                                     gemm_.m * output.row_stride * sizeof(float))
                                           : Location{Plan::OUTPUT};
    if (tiling.wgmma()) {
      Wgmma(tiling, a, b, output, sums);
    } else {
      Mma(tiling, a, b, output, sums);
    }
    return sums;
  }

  void Reduce(Location partials, int splits, bool reorder) {
    const int channels = reorder ? gemm_.window->channels : gemm_.n;
    const cuda::ReduceArguments args = {
        .partials = OutputOf(/*partial=*/true),
        .output = OutputOf(/*partial=*/false),
        .splits = splits,
        .lanes = std::clamp<int>(std::bit_floor<unsigned>(splits / 4), 1, 32),
        .places = static_cast<int>(gemm_.n / channels),
        .channels = channels};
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
  cuda::Copy CopyOf(const Operand& operand) const {
    if (!operand.packed) return {};
    const int64_t vectors = CeilDiv(operand.length, 16 / gemm_.element_size);
    const int64_t line_stride = operand.k_major ? operand.row_stride : operand.k_stride;
    const int stretch = line_stride == 1 ? 2 : vectors;
    const int64_t threads = operand.batches * operand.lines * RoundUp(vectors, stretch);
    return {.source = {.line_stride = line_stride,
                       .element_stride = operand.k_major ? operand.k_stride : operand.row_stride,
                       .batch_stride = operand.batch_stride},
            .target = MatrixOf(operand),
            .lines = static_cast<int>(operand.lines),
            .length = static_cast<int>(operand.length),
            .batch = static_cast<int>(operand.batches),
            .stretch = stretch,
            .blocks = static_cast<int>(CeilDiv(threads, cuda::kPackThreads))};
  }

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
    const Side side_a = {t.a, c.block_m(), c.cluster_n(), !c.swap_operands()};
    const Side side_b = {t.b, c.block_n(), c.cluster_m(), c.swap_operands()};
    const cuda::Feed feed_a = FeedOf(gemm_, t, side_a, side_b);
    const cuda::Feed feed_b = FeedOf(gemm_, t, side_b, side_a);
    const cuda::WgmmaArguments args = {
        .output = output,
        .schedule = t.schedule,
        .pipeline = {.stages = c.num_stages(),
                     .store_slots = t.store_slots,
                     .barrier_offset = t.table_offset,
                     .cluster_m = c.cluster_m(),
                     .cluster_n = c.cluster_n(),
                     .cluster_k = c.cluster_k(),
                     .load_bytes =
                         LoadBytes(gemm_, t, side_a, feed_a) + LoadBytes(gemm_, t, side_b, feed_b)},
        .feed_a = feed_a,
        .feed_b = feed_b,
        .window = gemm_.window.value_or(cuda::Window{})};
    Plan::Step& step = AddMultiplyStep(t, args);
    const auto add_map = [&](size_t offset, Location at, const Plan::TensorMap& map) {
      *AddPatch(step, offset, at).mutable_tensor_map() = map;
    };
    const int line_length = 128 / gemm_.element_size;
    add_map(offsetof(cuda::WgmmaArguments, a), a, MapOf(t.a, feed_a.lines, line_length));
    add_map(offsetof(cuda::WgmmaArguments, b), b,
            gemm_.window ? WindowMap(t.b, c.block_k()) : MapOf(t.b, feed_b.lines, line_length));
    if (t.store_slots > 0 && gemm_.n % 8 == 0) {
      const Operand result = {.batches = gemm_.batch,
                              .lines = gemm_.m,
                              .length = gemm_.n,
                              .line_stride = gemm_.n,
                              .plane_stride = gemm_.m * gemm_.n};
      add_map(
          offsetof(cuda::WgmmaArguments, c), sums,
          c.swap_operands() ? MapOf(result, t.store_width, 64) : MapOf(result, 16, t.store_width));
    }
    PatchOutput(step, offsetof(cuda::WgmmaArguments, output), sums);
  }

  // For copying boxes of `lines` by `length`.
  Plan::TensorMap MapOf(const Operand& matrix, int lines, int length) const {
    Plan::TensorMap map;
    map.set_data_type(gemm_.element_size == 2 ? kTensorMapUint16 : kTensorMapTf32);
    map.add_sizes(matrix.length);
    map.add_sizes(matrix.lines);
    map.add_sizes(matrix.batches);
    map.add_strides(matrix.line_stride * gemm_.element_size);
    map.add_strides(matrix.batches > 1 ? matrix.plane_stride * gemm_.element_size : map.strides(0));
    for (const int size : {length, lines, 1}) map.add_box(size);
    map.set_swizzle(SwizzleOf(length * gemm_.element_size));
    map.set_l2_promotion(kPromoteTo128Bytes);
    return map;
  }

  // For copying `pixels` windows of NHWC images at a time.
  Plan::TensorMap WindowMap(const Operand& images, int pixels) const {
    const cuda::Window& w = *gemm_.window;
    Plan::TensorMap map = MapOf(images, pixels, 64);
    map.mutable_box()->RemoveLast();
    map.clear_sizes();
    for (const int64_t size : {w.channels, w.width, w.height, static_cast<int>(images.batches)})
      map.add_sizes(size);
    map.set_strides(1, map.strides(0) * w.width);
    map.add_strides(map.strides(1) * w.height);

    Plan::TensorMap::Im2col& im2col = *map.mutable_im2col();
    im2col.add_lower_corner(-w.padding_x);
    im2col.add_lower_corner(-w.padding_y);
    im2col.add_upper_corner(w.padding_x - (w.filter_width - 1) * w.dilation_x);
    im2col.add_upper_corner(w.padding_y - (w.filter_height - 1) * w.dilation_y);
    for (const int stride : {1, w.stride_x, w.stride_y, 1}) im2col.add_element_strides(stride);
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
  Location a = {Plan::A}, b = {Plan::B};
  if (tiling.config.swap_operands()) std::swap(a, b);
  planner.Pack(tiling, a, b);
  const Location sums = planner.Multiply(tiling, a, b);
  if (tiling.partial()) planner.Reduce(sums, tiling.schedule.splits, tiling.reorders);
  return std::move(planner).Finish();
}

Draft DraftTrivialPlan(const Gemm& gemm, const Device& device) {
  Planner planner(gemm, device);
  if (gemm.output_bytes() > 0) planner.Reduce({}, /*splits=*/0, /*reorder=*/false);
  return std::move(planner).Finish();
}

}  // namespace kerncache
