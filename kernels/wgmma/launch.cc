// What the wgmma kernel is compiled with, and launched with.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>

#include "kernels/ranges.h"
#include "kernels/tensor_map.h"
#include "kernels/wgmma/arguments.h"
#include "kernels/wgmma/family.h"

namespace kerncache {
namespace {

constexpr int64_t kL2Size = 50 << 20;
constexpr int64_t kSmallOutput = 1 << 20;

struct TiledOperand {
  const Operand& operand;
  int tile_rows;
  int peers;  // How many blocks of a cluster need the same tile.
  bool along_output_rows;
};

// The host can only guess how many tiles groups have.
bool HasSeveralWaves(const Gemm& gemm, const Tiling& t) {
  return gemm.groups || t.schedule.work_tiles * t.cluster() > t.grid;
}

bool EvictFirst(const Gemm& gemm, const Tiling& t, const Operand& operand,
                const TiledOperand& other) {
  // Evicting this operand first would leave L2 to the results. That helps only while the caller
  // reuses their buffers, as the tuner does, and is otherwise a loss of the same size.
  if (operand.bytes > kL2Size && gemm.output_bytes() > kSmallOutput) return false;
  // All that need a part of it must do so at about the same time.
  return t.schedule.work_tiles <= t.concurrent_tiles ||
         (other.operand.rows <= other.tile_rows && other.operand.batches <= operand.batches);
}

cuda::TmaOperand TmaOperandOf(const Gemm& gemm, const Tiling& t, const TiledOperand& tiled,
                              const TiledOperand& other) {
  const Operand& operand = tiled.operand;
  // A tile must start at a multiple of 16 bytes wherever its rows lie side by side in memory.
  int multiple = operand.k_major && tiled.along_output_rows ? 1 : 8;
  // One that began earlier would not meet the blocks of scales where the kernel expects them.
  if (operand.scales.rows_per_scale > 1) multiple = tiled.tile_rows;
  const int64_t rows = RoundUp(operand.rows, tiled.peers == 1 ? 1 : 8 * tiled.peers);
  const int64_t outer =
      operand.k_major ? std::min<int64_t>(rows, tiled.tile_rows) : t.config.block_k();
  return {.last_tile = static_cast<int>(
              std::max<int64_t>(RoundUp(operand.rows, multiple) - tiled.tile_rows, 0)),
          .box_rows = static_cast<int>(outer / tiled.peers),
          .batched = operand.batches > 1,
          .evict_first = EvictFirst(gemm, t, operand, other)};
}

// How many bytes of the operand arrive in one stage.
int LoadBytes(const Tiling& t, const TiledOperand& tiled, const cuda::TmaOperand& tma) {
  const int rows =
      tiled.operand.k_major ? tma.box_rows * tiled.peers : RoundUp(tiled.tile_rows, 64);
  return rows * t.config.block_k() * tiled.operand.type->size;
}

// TmaOperand::box_rows, if the operand's rows are open.
std::optional<Formula> OpenBoxRows(const TiledOperand& tiled, const cuda::TmaOperand& tma) {
  if (!tiled.operand.open || !tiled.operand.k_major) return std::nullopt;
  const int group = tiled.peers == 1 ? 1 : 8;
  return Formula{
      .divisor = int64_t{group} * tiled.peers, .multiplier = group, .limit = tma.box_rows};
}

// Adds the words that follow from an operand's open rows. `offset` is that of its TmaOperand.
void OpenRows(const Tiling& t, const TiledOperand& tiled, const cuda::TmaOperand& tma,
              size_t offset, int load_bytes, v1::Plan::Step& step) {
  const std::optional<Formula> box = OpenBoxRows(tiled, tma);
  if (!box) return;
  AddOpenWord(step, offset + offsetof(cuda::TmaOperand, last_tile), {.addend = -tiled.tile_rows});
  AddOpenWord(step, offset + offsetof(cuda::TmaOperand, box_rows), *box);
  const int own_bytes = LoadBytes(t, tiled, tma);
  AddOpenWord(step, offsetof(cuda::WgmmaArguments, pipeline.load_bytes),
              {box->divisor, box->multiplier * (own_bytes / tma.box_rows), load_bytes - own_bytes,
               load_bytes});
}

v1::Plan::TensorMap LoadMap(const TiledOperand& tiled, const cuda::TmaOperand& tma) {
  v1::Plan::TensorMap map = TiledMap(tiled.operand, tma.box_rows, 128 / tiled.operand.type->size);
  if (const auto box = OpenBoxRows(tiled, tma)) *map.mutable_open_box() = ToProto(*box);
  return map;
}

}  // namespace

v1::Plan::TensorMap WgmmaFamily::StoreMap(const Gemm& gemm, const Tiling& t) {
  const int width = std::any_cast<const WgmmaLayout&>(t.layout).store_width;
  const Operand output = {.type = gemm.output_type,
                          .batches = gemm.batch,
                          .open = gemm.open(Range::kM),
                          .outer = gemm.m,
                          .inner = gemm.n,
                          .outer_stride = gemm.n,
                          .matrix_stride = gemm.m * gemm.n};
  return t.config.swap_operands() ? TiledMap(output, width, 64) : TiledMap(output, 16, width);
}

void WgmmaFamily::Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const {
  DefinePersistent(gemm, t, source);
  source.Include("kernels/wgmma/kernel.cu");
}

void WgmmaFamily::DefinePersistent(const Gemm& gemm, const Tiling& t, KernelSource& source) {
  const auto& layout = std::any_cast<const WgmmaLayout&>(t.layout);
  const v1::Config& c = t.config;
  source.Define("THREADS", t.threads);
  source.Define("RESIDENT_BLOCKS", layout.register_blocks);
  source.Define("IM2COL", gemm.conv.has_value());
  source.Define("CLUSTER_SPLIT_K", c.cluster_k() > 1);
  source.Define("CLAIMS_TILES", HasSeveralWaves(gemm, t));
  source.Define("SWAP_OPERANDS", c.swap_operands());
  source.Define("PING_PONG", c.ping_pong());
  source.Define("STAGED", layout.store_slots > 0);
  source.Define("STORE_WIDTH", layout.store_width);

  std::string registers, operands;
  for (int i = 0; i < c.block_n() / 2; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i + 3);
    operands += fmt::format(R"({}"+f"(acc[{}]))", i == 0 ? "" : ", ", i);
  }
  const std::string transposes =
      t.a.type->size == 2 ? fmt::format(", {:d}, {:d}", !t.a.k_major, !t.b.k_major) : "";
  source.Define("WGMMA_ACCUMULATORS(acc)", operands);
  source.Define(
      "WGMMA_INSTRUCTION",
      fmt::format(R"("wgmma.mma_async.sync.aligned.m64n{}k{}.f32.{}.{} {{{}}}, %0, %1, p, 1, 1{}")",
                  c.block_n(), 32 / t.a.type->size, t.a.type->ptx_name, t.b.type->ptx_name,
                  registers, transposes));
}

void WgmmaFamily::WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                                 v1::Plan::Step& step) const {
  SetArgument(step, PersistentArguments(gemm, t, buffers, step));
}

cuda::WgmmaArguments WgmmaFamily::PersistentArguments(const Gemm& gemm, const Tiling& t,
                                                      const MultiplyBuffers& buffers,
                                                      v1::Plan::Step& step) {
  const auto& layout = std::any_cast<const WgmmaLayout&>(t.layout);
  const v1::Config& c = t.config;
  const TiledOperand a = {t.a, c.block_m(), c.cluster_n(), !c.swap_operands()};
  const TiledOperand b = {t.b, c.block_n(), c.cluster_m(), c.swap_operands()};
  const cuda::TmaOperand tma_a = TmaOperandOf(gemm, t, a, b), tma_b = TmaOperandOf(gemm, t, b, a);
  const cuda::WgmmaArguments args = {
      .tile_counter = HasSeveralWaves(gemm, t) ? -1 : 0,
      .pipeline = {.stages = c.num_stages(),
                   .store_slots = layout.store_slots,
                   .barrier_offset = layout.barrier_offset,
                   .cluster_m = c.cluster_m(),
                   .cluster_n = c.cluster_n(),
                   .cluster_k = c.cluster_k(),
                   .load_bytes = LoadBytes(t, a, tma_a) + LoadBytes(t, b, tma_b)},
      .output = OutputOf(gemm, t.partial()),
      .schedule = t.schedule,
      .tma_a = tma_a,
      .tma_b = tma_b,
      .conv = gemm.conv.value_or(cuda::ConvGeometry{})};

  const auto add_map = [&](size_t offset, Location at, const v1::Plan::TensorMap& map) {
    *AddPatch(step, offset, at).mutable_tensor_map() = map;
  };
  add_map(offsetof(cuda::WgmmaArguments, a), buffers.a, LoadMap(a, tma_a));
  add_map(offsetof(cuda::WgmmaArguments, b), buffers.b,
          gemm.conv ? Im2colMap(t.b, *gemm.conv, c.block_k()) : LoadMap(b, tma_b));
  if (layout.store_slots > 0 && gemm.n % 8 == 0) {
    add_map(offsetof(cuda::WgmmaArguments, c), buffers.output, StoreMap(gemm, t));
  }
  PatchOutput(gemm, step, offsetof(cuda::WgmmaArguments, output), buffers.output);
  OpenSchedule(gemm, t, step, offsetof(cuda::WgmmaArguments, schedule));
  OpenRows(t, a, tma_a, offsetof(cuda::WgmmaArguments, tma_a), args.pipeline.load_bytes, step);
  OpenRows(t, b, tma_b, offsetof(cuda::WgmmaArguments, tma_b), args.pipeline.load_bytes, step);
  return args;
}

}  // namespace kerncache
