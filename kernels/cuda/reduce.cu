// Adds up the partial sums of a split GEMM in a fixed order, and applies the epilogue. With no
// splits at all, it gives the result for k = 0.
//
// `lanes` threads share four adjacent outputs. Each adds every lanes-th split, and after the one
// __syncthreads, which guards `partials`, lane 0 adds their totals and stores.

#include "kernels/cuda/output.cuh"

extern "C" __global__ void __launch_bounds__(kReduceThreads) reduce(const ReduceArguments args) {
  __shared__ float4 partials[kReduceThreads];
  const Output& output = args.output;
  const u32 width = kReduceThreads / args.lanes, lane = threadIdx.x / width;
  const u32 quads_per_row = args.partials.row_stride / 4;
  const u64 quads = u64{quads_per_row} * output.m * output.batch;
  const u64 quad = u64{blockIdx.x} * width + threadIdx.x % width;
  const u64 row = quad / quads_per_row;
  // Neighboring threads take neighboring filter taps, since those lie side by side in the output.
  const u32 in_row = quad % quads_per_row;
  const int tap = in_row % args.taps, first = in_row / args.taps * 4;
  const u64 source = row * quads_per_row + (tap * args.channels + first) / 4;

  AwaitEarlierKernels();
  float4 sum = {};
  if (quad < quads) {
#pragma unroll 8
    for (int split = lane; split < args.splits; split += args.lanes) {
      sum = sum + As<const float4>(args.partials.data)[split * quads + source];
    }
  }
  partials[threadIdx.x] = sum;
  __syncthreads();
  if (lane != 0 || quad >= quads) return;

  for (int other = 1; other < args.lanes; ++other)
    sum = sum + partials[other * width + threadIdx.x];
  Result* results = As<Result>(output.data) + row * output.row_stride;
  const float totals[] = {sum.x, sum.y, sum.z, sum.w};
  if (args.taps == 1) return Store(output, results, 0, first, totals);
  UNROLL for (int i = 0; i < 4; ++i) {
    Store(output, results, 0, (first + i) * args.taps + tap, {totals[i]});
  }
}
