// Copies operands that the multiply kernels cannot read into ones that they can: dense, and
// aligned to 16 bytes. Threads are independent, so there is no shared memory and no barrier.

#include "kernels/cuda/common.cuh"

// Each thread gathers 16 bytes of one row of the copy.
extern "C" __global__ void __launch_bounds__(kPackThreads)
    pack(const __grid_constant__ PackArguments args) {
  const bool second = blockIdx.x >= args.copies[0].blocks;
  const Copy& copy = args.copies[second];
  const Strided& source = copy.source;
  const u64 index =
      u64{blockIdx.x - (second ? args.copies[0].blocks : 0)} * kPackThreads + threadIdx.x;

  // Threads go along a row for a span, and then on to the next row. When they transpose, a short
  // span has them both read and write whole sectors.
  const u32 span = copy.span, spans = CeilDiv<u32>(copy.inner, span * kVector);
  const u64 rest = index / span / copy.outer;
  const int row = index / span % copy.outer;
  const int first = (rest % spans * span + index % span) * kVector;
  const u32 batch = rest / spans;

  AwaitEarlierKernels();
  if (batch >= copy.batch || first >= copy.inner) return;

  const Element* from =
      As<const Element>(source.data) + batch * source.batch_stride + row * source.outer_stride;
  struct alignas(16) Vector {
    Element at[kVector];
  } vector;
  UNROLL for (int i = 0; i < kVector; ++i) {
    vector.at[i] = first + i < copy.inner ? from[(first + i) * source.inner_stride] : Element{};
  }
  Element* to = As<Element>(copy.target.data) + batch * copy.target.batch_stride +
                row * copy.target.outer_stride;
  *reinterpret_cast<Vector*>(to + first) = vector;
}
