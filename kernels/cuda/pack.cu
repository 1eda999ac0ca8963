// Copies an operand that the multiply kernels cannot read into one that they can.

#include "common.cuh"

// Each thread gathers 16 bytes of one line.
extern "C" __global__ void __launch_bounds__(kPackThreads) pack(const PackArguments args) {
  const Strided& source = args.source;
  const u32 vectors = CeilDiv(args.length, kVector);
  const u64 index = u64{blockIdx.x} * kPackThreads + threadIdx.x;

  // Neighboring threads read neighboring addresses.
  const bool transposing = source.line_stride == 1;
  const u32 inner_count = transposing ? args.lines : vectors;
  const u32 outer_count = transposing ? vectors : args.lines;
  const u32 inner = index % inner_count, outer = index / inner_count % outer_count;
  const u32 batch = index / inner_count / outer_count;
  const int line = transposing ? inner : outer;
  const int first = (transposing ? outer : inner) * kVector;

  AwaitEarlierKernels();
  if (batch >= args.batch) return;

  const Element* from =
      As<const Element>(source.data) + batch * source.batch_stride + line * source.line_stride;
  struct alignas(16) Vector {
    Element at[kVector];
  } vector;
  UNROLL for (int i = 0; i < kVector; ++i) {
    vector.at[i] = first + i < args.length ? from[(first + i) * source.element_stride] : Element{};
  }
  Element* to = As<Element>(args.target.data) + batch * args.target.batch_stride +
                line * args.target.line_stride;
  *reinterpret_cast<Vector*>(to + first) = vector;
}
