// What the tuner needs to check and time candidates. None of it is served, and the reference shares
// no indexing with the kernels that it judges.

#include "kernels/cuda/common.cuh"

template <class Visit>
INLINE void ForEachIndex(i64 count, Visit visit) {
  const i64 stride = i64{gridDim.x} * blockDim.x;
#pragma unroll 1
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) visit(i);
}

// Both FP8 types are FP16 with fewer bits, E4M3 after a change of its exponent's bias.
INLINE float ToFloat(E5m2 x) { return ToFloat(Fp16{static_cast<u16>(x.bits << 8)}); }
INLINE float ToFloat(E4m3 x) {
  return 256 * ToFloat(Fp16{static_cast<u16>((x.bits & 0x80) << 8 | (x.bits & 0x7f) << 7)});
}

// To FP8 it rounds towards zero, and `x` must be in range.
template <class T>
INLINE T Narrow(float x) {
  if constexpr (kSame<T, E5m2>) {
    return {static_cast<u8>(FromFloat<Fp16>(x).bits >> 8)};
  } else if constexpr (kSame<T, E4m3>) {
    const u16 bits = FromFloat<Fp16>(x / 256).bits;
    return {static_cast<u8>((bits >> 8 & 0x80) | (bits >> 7 & 0x7f))};
  } else {
    return FromFloat<T>(x);
  }
}

// Fills `values` with roughly normal numbers. Their bits decide how much power a GEMM draws, and so
// how fast it runs.
template <class T>
INLINE void Randomize(const ElementArguments& args, float mean = 0) {
  ForEachIndex(args.count, [&](i64 i) {
    u64 bits = (i + 1) * 0x9e3779b97f4a7c15 + args.seed;
    UNROLL for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93;
    float sum = 0;
    UNROLL for (int part = 0; part < 4; ++part) sum += static_cast<short>(bits >> 16 * part);
    As<T>(args.values)[i] = Narrow<T>(mean + sum * (args.scale / 37837));
  });
}

extern "C" __global__ void randomize_a(const ElementArguments args) { Randomize<Element>(args); }
extern "C" __global__ void randomize_b(const ElementArguments args) { Randomize<B_ELEMENT>(args); }
extern "C" __global__ void randomize_bias(const ElementArguments args) {
  Randomize<OutputElement>(args);
}
#if SCALED || defined(EPILOGUE)
extern "C" __global__ void randomize_scales(const ElementArguments args) {
  Randomize<float>(args, 1);
}
#endif

// The separate pass that follows cuBLAS when the problem has an activation.
extern "C" __global__ void activate(const ElementArguments args) {
  constexpr int kCount = 16 / sizeof(OutputElement);
  struct alignas(16) Vector {
    OutputElement at[kCount];
  };
  ForEachIndex(CeilDiv<i64>(args.count, kCount), [&](i64 i) {
    Vector vector = As<Vector>(args.values)[i];
    UNROLL for (OutputElement& x : vector.at) x = FromFloat<OutputElement>(Activate(ToFloat(x)));
    As<Vector>(args.values)[i] = vector;
  });
}

// Counts the `values` that are not close to the `reference`, after bias and activation.
extern "C" __global__ void compare(const ElementArguments args) {
  ForEachIndex(args.count, [&](i64 i) {
    const float bias = BIAS ? ToFloat(As<OutputElement>(args.bias)[i % args.n]) : 0;
    const float expected = Activate(As<float>(args.reference)[i] + bias);
    const float error = fabsf(ToFloat(As<OutputElement>(args.values)[i]) - expected);
    if (!(error <= args.tolerance * (1 + fabsf(expected)))) atomicOr(As<u32>(args.flag), 1);
  });
}

#ifdef EPILOGUE
#include "kernels/fused/harness.cuh"
#endif

// Spins on the clock for `count` nanoseconds. The clock jumps only if the GPU switches to another
// process, and the flag then gets the nanoseconds that had passed.
extern "C" __global__ void watch(const ElementArguments args) {
  constexpr u64 kLongestTick = 100'000;
  const u64 start = Nanoseconds();
  for (u64 last = start, now; last - start < args.count; last = now) {
    now = Nanoseconds();
    if (now - last > kLongestTick) {
      if (args.flag != 0) *As<u32>(args.flag) = last - start + 1;
      return;
    }
  }
}

// Stands in for a collective: it stays until the flag is `seed`, or for `count` nanoseconds.
extern "C" __global__ void hold(const ElementArguments args) {
  const u64 start = Nanoseconds();
  if (threadIdx.x == 0) {
    while (*static_cast<volatile u32*>(As<u32>(args.flag)) != args.seed &&
           Nanoseconds() - start < args.count) {
      Sleep(2000);
    }
  }
  __syncthreads();
}

template <class T>
INLINE float Read(const Strided& matrix, int batch, int row, int k) {
  return ToFloat(As<T>(matrix.data)[batch * matrix.batch_stride + row * matrix.outer_stride +
                                    k * matrix.inner_stride]);
}

INLINE float ReadIm2col(const Strided& input, const ConvGeometry& w, int image, int weight,
                        int pixel) {
  const int area = w.filter_height * w.filter_width;
  const int channel = w.channels_last ? weight % w.channels : weight / area;
  const int tap = w.channels_last ? weight / w.channels : weight % area;
  const int y =
      pixel / w.output_width * w.stride_y + tap / w.filter_width * w.dilation_y - w.padding_y;
  const int x =
      pixel % w.output_width * w.stride_x + tap % w.filter_width * w.dilation_x - w.padding_x;
  if (y < 0 || y >= w.height || x < 0 || x >= w.width) return 0;
  const int index = w.channels_last ? (y * w.width + x) * w.channels + channel
                                    : (channel * w.height + y) * w.width + x;
  return ToFloat(As<Element>(input.data)[image * input.batch_stride + index]);
}

// 256 threads make a tile, 4 by 4 outputs each. Chunks of k accumulate in FP32, their totals in
// FP64.
extern "C" __global__ void __launch_bounds__(256) reference(const ReferenceArguments args) {
  constexpr int kChunk = 32;
  __shared__ __align__(16) float a[kChunk][kReferenceTile + 4], b[kChunk][kReferenceTile + 4];
  const int tiles_m = CeilDiv(args.m, kReferenceTile), tiles_n = CeilDiv(args.n, kReferenceTile);
  const int top = blockIdx.x % tiles_m * kReferenceTile;
  const int left = blockIdx.x / tiles_m % tiles_n * kReferenceTile;
  const int slice = blockIdx.x / tiles_m / tiles_n, batch = slice / args.slices;
  const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;
  const int chunks = CeilDiv(args.k - args.first_k, kChunk), lane = threadIdx.x % kChunk;

  double totals[16] = {};
  for (int chunk = slice % args.slices; chunk < chunks * args.summed_batches;
       chunk += args.slices) {
    const int from = batch + chunk / chunks, k = args.first_k + chunk % chunks * kChunk + lane;
#pragma unroll 2
    for (int r = threadIdx.x / kChunk; r < kReferenceTile; r += 256 / kChunk) {
      float &to_a = a[lane][r] = 0, &to_b = b[lane][r] = 0;
      if (k < args.k && top + r < args.m) {
        to_a = Read<Element>(args.a, from, top + r, k);
        if constexpr (SCALED) to_a *= Read<float>(args.a_scales, from, top + r, k / kScaleBlock);
      }
      if (k < args.k && left + r < args.n) {
        to_b = args.conv.channels ? ReadIm2col(args.b, args.conv, from, left + r, k)
                                  : Read<B_ELEMENT>(args.b, from, left + r, k);
        if constexpr (SCALED) {
          to_b *=
              Read<float>(args.b_scales, from, (left + r) / args.b_rows_per_scale, k / kScaleBlock);
        }
      }
    }
    __syncthreads();
    float acc[16] = {};
#pragma unroll 4
    for (int i = 0; i < kChunk; ++i) {
      UNROLL for (int s = 0; s < 16; ++s) acc[s] += a[i][row + s / 4] * b[i][column + s % 4];
    }
    UNROLL for (int s = 0; s < 16; ++s) totals[s] += acc[s];
    __syncthreads();
  }
  UNROLL for (int s = 0; s < 16; ++s) {
    const int r = top + row + s / 4, c = left + column + s % 4;
    if (r < args.m && c < args.n) {
      atomicAdd(As<float>(args.reference) + (i64{batch} * args.m + r) * args.n + c,
                float(totals[s]));
    }
  }
}
