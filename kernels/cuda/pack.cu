// Copies operands that the multiply kernels cannot read into ones that they can.

#include "common.cuh"

// Each thread gathers 16 bytes of one line.
extern "C" __global__ void __launch_bounds__(kPackThreads)
    pack(const __grid_constant__ PackArguments args) {
  const bool second = blockIdx.x >= args.copies[0].blocks;
  const Copy& copy = args.copies[second];
  const Strided& source = copy.source;
  const u64 index =
      u64{blockIdx.x - (second ? args.copies[0].blocks : 0)} * kPackThreads + threadIdx.x;

  // Threads go along a line for a stretch, and then on to the next line. When they transpose, a
  // short stretch has them both read and write whole sectors.
  const u32 stretch = copy.stretch, stretches = CeilDiv<u32>(copy.length, stretch * kVector);
  const u64 rest = index / stretch / copy.lines;
  const int line = index / stretch % copy.lines;
  const int first = (rest % stretches * stretch + index % stretch) * kVector;
  const u32 batch = rest / stretches;

  AwaitEarlierKernels();
  if (batch >= copy.batch || first >= copy.length) return;

  const Element* from =
      As<const Element>(source.data) + batch * source.batch_stride + line * source.line_stride;
  struct alignas(16) Vector {
    Element at[kVector];
  } vector;
  UNROLL for (int i = 0; i < kVector; ++i) {
    vector.at[i] = first + i < copy.length ? from[(first + i) * source.element_stride] : Element{};
  }
  Element* to = As<Element>(copy.target.data) + batch * copy.target.batch_stride +
                line * copy.target.line_stride;
  *reinterpret_cast<Vector*>(to + first) = vector;
}
