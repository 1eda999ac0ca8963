// A plan's time is that of its slowest resource, plus what cannot overlap. Times are microseconds,
// and rates are for one multiprocessor unless they say otherwise.

#include "kernels/cost_model.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace kerncache {
namespace {

// Like max(), but resources that are nearly exhausted together slow each other.
double Slowest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, 4);
  return std::pow(sum, 0.25);
}

}  // namespace

double EstimateMicroseconds(const Gemm& gemm, const Device& device, const Tiling& t) {
  const v1::Config& c = t.config;
  const double size = gemm.element_size;
  const double blocks = 1.0 * t.schedule.pieces * t.cluster();
  const double waves = CeilDiv(t.schedule.pieces, t.concurrent_pieces);
  const double tiles = std::max<double>(CeilDiv(blocks, device.multiprocessors),
                                        (waves - 1) * t.resident_blocks + 1);
  const double depth = CeilDiv(t.schedule.steps, c.split_k()) * c.block_k();
  const double area = c.block_m() * c.block_n();
  const double rate = !gemm.tensor_cores ? 1.5e5 : (t.wgmma() ? 6.4e6 : 3.8e6) / size;
  const double arithmetic = tiles * depth * area / rate;
  const double rows = std::min<double>(c.block_m(), t.a.rows),
               columns = std::min<double>(c.block_n(), t.b.rows);
  const double reads = t.wgmma()
                           ? c.block_m() / 64 * (64.0 + c.block_n())
                           : c.block_m() * t.warps_n + c.block_n() * t.warps_m + rows + columns;
  const double shared = tiles * depth * reads * size / 2.2e5;
  const double intake = tiles * depth * (rows + columns) * size / 9e4;
  const double l2 = blocks * depth * (rows / c.cluster_n() + columns / c.cluster_m()) * size / 6e6;
  const double memory =
      (gemm.a.bytes + gemm.b.bytes + gemm.output_bytes()) / device.bytes_per_microsecond / 0.9;
  const double latency =
      waves * depth / c.block_k() * std::max(0.9 / (c.num_stages() - 1), gemm.window ? 0.6 : 0.1);
  const double gather = gemm.window && t.b.k_major ? tiles * depth * c.block_n() / 2e4 : 0;
  double time = Slowest({arithmetic + gather, shared + gather, intake, l2, memory, latency}) + 2;
  time += (c.ping_pong() ? 1 : waves) * (0.2 + area / (t.store_slots > 0 ? 4e4 : 1.5e4));
  if (c.cluster_k() > 1) time += 0.6;
  if (t.partial()) time += 1.5 + 8.0 * t.schedule.splits * gemm.batch * gemm.m * gemm.n / 4e6;
  return time;
}

}  // namespace kerncache
