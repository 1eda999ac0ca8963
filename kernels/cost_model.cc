// A plan's time is that of its bottleneck resource, plus the work that overlaps with nothing. The
// constants are fitted to the output of tests/bench/gemm_sweep on an H100. Only the ranking
// matters, so they serve for other GPUs too. Times are in microseconds, and rates per microsecond.

#include "kernels/cost_model.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "kernels/family.h"

namespace kerncache {
namespace {

// For one multiprocessor.
constexpr double kSharedMemoryBytes = 3.7e5;
constexpr double kIntakeBytes = 2.1e5;
constexpr double kClusterBytes = 4.7e4;

// For the whole GPU.
constexpr double kL2Bytes = 1.8e7;
constexpr double kPartialSumBytes = 1.2e7;
constexpr double kReorderedResults = 7.0e4;
constexpr double kMemoryEfficiency = 0.93;

// Idle multiprocessors leave their power to the others, which wins back this much of their time.
constexpr double kPowerShared = 0.4;

constexpr double kLoadLatency = 0.8;
constexpr double kStart = 1.4;
constexpr double kTileChange = 0.25;
constexpr double kMulticastStart = 0.2;
constexpr double kClusterReductionStart = 1.7;
constexpr double kExtraLaunch = 2.6;

// Like max(), but resources that are nearly exhausted together slow each other.
double BottleneckTime(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

// Rows that straddle L2's sectors cost several times as much.
int L2Cost(const Operand& operand) {
  return operand.outer_stride * operand.type->size % 32 == 0 ? 1 : 3;
}

double MainLoop(const Gemm& gemm, const Device& device, const Tiling& t, const BlockCosts& costs,
                double waves) {
  const v1::Config& c = t.config;
  const int m = c.block_m(), n = c.block_n();
  const int64_t blocks = int64_t{t.schedule.work_tiles} * t.cluster();
  const double steps = CeilDiv(t.schedule.steps, c.split_k());
  const double depth = steps * c.block_k(), depth_bytes = depth * gemm.a.type->size;

  // How many tiles a multiprocessor works through.
  const double most = std::max<double>(CeilDiv(blocks, device.multiprocessors),
                                       (waves - 1) * t.resident_blocks + 1);
  const double tiles = std::lerp(most, 1.0 * blocks / device.multiprocessors, kPowerShared);

  const double arithmetic = tiles * m * n * (depth_bytes / costs.math_rate);
  const double shared_memory = most * depth_bytes * (costs.rows_read + m + n) / kSharedMemoryBytes;
  const double gathering = most * depth * n / costs.gather_rate;
  const double rows_a = std::min<double>(m, t.a.rows), rows_b = std::min<double>(n, t.b.rows);
  const double intake = most * depth_bytes * (rows_a + rows_b) / kIntakeBytes;
  const double rows_loaded =
      rows_a * L2Cost(t.a) / c.cluster_n() + rows_b * L2Cost(t.b) / c.cluster_m();
  const double l2 = blocks * depth_bytes * rows_loaded / kL2Bytes;
  const double memory = (gemm.a.bytes + gemm.b.bytes + gemm.output_bytes()) /
                        (kMemoryEfficiency * device.bytes_per_microsecond);
  const double latency =
      waves * steps * std::max(kLoadLatency / (c.num_stages() - 1), costs.shortest_step);
  return BottleneckTime(
      {arithmetic + gathering, shared_memory + gathering, intake, l2, memory, latency});
}

double Storing(const Gemm& gemm, const Tiling& t, const BlockCosts& costs, double waves) {
  const v1::Config& c = t.config;
  const double results = c.block_m() * c.block_n();
  double time = (c.ping_pong() ? 1 : waves) * (kTileChange + results / costs.store_rate);
  if (c.cluster_k() > 1) {
    time += kClusterReductionStart +
            results * sizeof(float) * (1 - 1.0 / c.cluster_k()) / kClusterBytes;
  }
  if (t.partial()) {
    const double bytes = 1.0 * t.schedule.splits * gemm.batch * gemm.m * gemm.n * sizeof(float);
    time += kExtraLaunch + 2 * bytes / kPartialSumBytes;
  }
  if (t.reorders) time += gemm.m * gemm.n / kReorderedResults;
  return time;
}

double Packing(const Tiling& t, const Device& device) {
  const double bytes = t.a.packed * t.a.bytes + t.b.packed * t.b.bytes;
  return bytes == 0 ? 0
                    : kExtraLaunch + 2 * bytes / (kMemoryEfficiency * device.bytes_per_microsecond);
}

}  // namespace

double EstimateMicroseconds(const Gemm& gemm, const Device& device, const Tiling& tiling) {
  const double waves = CeilDiv(tiling.schedule.work_tiles, tiling.concurrent_tiles);
  const BlockCosts costs = tiling.family->Costs(gemm, tiling);
  const bool multicasts = tiling.cluster() > tiling.config.cluster_k();
  return Packing(tiling, device) + kStart + multicasts * kMulticastStart +
         MainLoop(gemm, device, tiling, costs, waves) + Storing(gemm, tiling, costs, waves);
}

}  // namespace kerncache
