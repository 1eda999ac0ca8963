// How the mma kernel fills its stages. A loader's Start() asks for one step's tile, and its
// Finish() is called after the current step's arithmetic, which hides the latency.

#pragma once

#include "kernels/cuda/schedule.cuh"
#include "kernels/mma/arguments.h"

constexpr int kThreads = WARPS * 32;

// Copies `bytes` of 16, and fills the rest with zeros.
INLINE void CopyAsync(u32 target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(bytes)
               : "memory");
}

INLINE void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
INLINE void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// One operand's share of a stage. Its inner dimension is k if `kKMajor`, and else m or n.
template <int kRowCount, bool kIsKMajor>
struct PaddedTile {
  static constexpr int kRows = kRowCount;
  static constexpr bool kKMajor = kIsKMajor;
  static constexpr int kOuter = kKMajor ? kRows : BLOCK_K;
  static constexpr int kInner = kKMajor ? BLOCK_K : kRows;
  static constexpr int kPitch = kInner * kElementSize + 16;  // Padded against bank conflicts.
  static constexpr int kBytes = kOuter * kPitch;

  static INLINE u32 Offset(int row, int k) {
    return kKMajor ? row * kPitch + k * kElementSize : k * kPitch + row * kElementSize;
  }

  // Calls visit(outer, inner, offset) for each 16 bytes that this thread is to copy.
  template <class Visit>
  static INLINE void ForEachVector(Visit visit) {
    constexpr u32 kVectorsPerRow = kInner / kVector, kCount = kOuter * kVectorsPerRow;
    UNROLL for (u32 first = 0; first < kCount; first += kThreads) {
      const u32 index = first + threadIdx.x;
      if (first + kThreads > kCount && index >= kCount) break;
      // The first form shows the compiler that a thread stays in its column.
      constexpr bool kWholeRows = kThreads % kVectorsPerRow == 0;
      const int outer = kWholeRows ? first / kVectorsPerRow + threadIdx.x / kVectorsPerRow
                                   : index / kVectorsPerRow;
      const int inner = (kWholeRows ? threadIdx.x : index) % kVectorsPerRow * kVector;
      visit(outer, inner, outer * kPitch + inner * kElementSize);
    }
  }
};

template <class Tile>
class MatrixLoader {
 public:
  INLINE MatrixLoader(const MmaArguments& args, const Matrix& matrix, int first_row, int rows)
      : matrix_(matrix), k_(args.schedule.k), first_row_(first_row), rows_(rows) {}

  INLINE void Start(u32 tile, KIterator at) {
    const int outer = Tile::kKMajor ? first_row_ : at.k, inner = Tile::kKMajor ? at.k : first_row_;
    const int outer_left = (Tile::kKMajor ? rows_ : k_) - outer;
    const int inner_left = (Tile::kKMajor ? k_ : rows_) - inner;
    const Element* corner = As<const Element>(matrix_.data) + at.batch * matrix_.batch_stride +
                            outer * matrix_.outer_stride + inner;
    Tile::ForEachVector([&](int o, int i, u32 offset) {
      const int count = o < outer_left ? max(0, min(kVector, inner_left - i)) : 0;
      CopyAsync(tile + offset, corner + o * matrix_.outer_stride + i, count * kElementSize);
    });
  }

  INLINE void Finish(u32) {}

 private:
  const Matrix& matrix_;
  const int k_, first_row_, rows_;
};

// Where one weight of a filter reads, relative to the receptive field's top left corner.
struct alignas(8) Tap {
  int offset;
  u32 position;  // As y << 16 | x.
};

// The part of the input that makes one pixel of a convolution's output.
class ReceptiveField {
 public:
  ReceptiveField() = default;

  INLINE ReceptiveField(const MmaArguments& args, int batch, u32 pixel) {
    const ConvGeometry& w = args.conv;
    const int y = pixel / w.output_width * w.stride_y - w.padding_y;
    const int x = pixel % w.output_width * w.stride_x - w.padding_x;
    data_ = As<const Element>(args.b.data) + batch * args.b.batch_stride +
            (i64{y} * w.width + x) * (w.channels_last ? w.channels : 1);
    from_start_ = kSigns + y * 65536 + x;
    to_end_ = pixel < args.schedule.k ? kSigns + (w.height - 1 - y) * 65536 + w.width - 1 - x
                                      : kSigns - 0x10001;
  }

  // Tests the distances to all four edges at once. Each is biased by 0x8000 in half a word, so its
  // top bit is set unless it is negative.
  INLINE bool Inside(Tap tap) const {
    return (~((from_start_ + tap.position) & (to_end_ - tap.position)) & kSigns) == 0;
  }

  INLINE const Element* At(Tap tap) const { return data_ + tap.offset; }

 private:
  static constexpr u32 kSigns = 0x80008000;

  const Element* data_;
  u32 from_start_, to_end_;
};

// Loads a convolution's input as its im2col matrix, which is never stored.
//
// If channels come last and in multiples of 16 bytes, they are the tile's inner dimension and can
// be copied. Otherwise pixels are, and threads gather them through registers.
template <class Tile>
class Im2colLoader {
 public:
  INLINE Im2colLoader(const MmaArguments& args, const Matrix&, int first_row, int rows)
      : args_(args) {
    const ConvGeometry& w = args.conv;
    const int area = w.filter_height * w.filter_width;
    for (int i = threadIdx.x; i < Tile::kRows; i += kThreads) {
      const int row =
          first_row + i < rows ? first_row + i : 0;  // Rows past the end are never stored.
      const int channel = w.channels_last ? row % w.channels : row / area;
      const int tap = w.channels_last ? row / w.channels : row % area;
      const int y = tap / w.filter_width * w.dilation_y;
      const int x = tap % w.filter_width * w.dilation_x;
      TapOf(i) = {w.channels_last ? (y * w.width + x) * w.channels + channel
                                  : (channel * w.height + y) * w.width + x,
                  static_cast<u32>(y << 16 | x)};
    }
    __syncthreads();
  }

  INLINE void Start(u32 tile, KIterator at) {
    if constexpr (Tile::kKMajor) {
      ReceptiveField fields[kPerWord];
      UNROLL for (int i = 0; i < kPerWord; ++i) {
        fields[i] = ReceptiveField(args_, at.batch, at.k + Pixel() + i);
      }
      ForEachRow([&](int pass, int row) {
        const Tap tap = TapOf(row);
        UNROLL for (int i = 0; i < kPerWord; ++i) {
          held_[pass][i] = fields[i].Inside(tap) ? Bits(fields[i].At(tap)) : 0;
        }
      });
    } else {
      Tile::ForEachVector([&](int pixel, int row, u32 offset) {
        const ReceptiveField field(args_, at.batch, at.k + pixel);
        const Tap tap = TapOf(row);
        CopyAsync(tile + offset, field.At(tap), field.Inside(tap) ? 16 : 0);
      });
    }
  }

  INLINE void Finish(u32 tile) {
    if constexpr (Tile::kKMajor) {
      ForEachRow([&](int pass, int row) {
        Shared<u32>(tile + Tile::Offset(row, Pixel())) =
            kPerWord == 1 ? held_[pass][0] : __byte_perm(held_[pass][0], held_[pass][1], 0x5410);
      });
    }
  }

 private:
  // A gathering thread keeps to one word's worth of pixels, and takes a row in each pass.
  static constexpr int kPerWord = 4 / kElementSize;
  static constexpr int kThreadsPerRow = BLOCK_K / kPerWord;
  static constexpr int kRowsPerPass = kThreads / kThreadsPerRow;
  static constexpr int kPasses = (Tile::kRows + kRowsPerPass - 1) / kRowsPerPass;

  static INLINE Tap& TapOf(int row) { return Shared<Tap>(SharedMemory() + TAP_OFFSET + row * 8); }
  static INLINE int Pixel() { return threadIdx.x % kThreadsPerRow * kPerWord; }

  static INLINE u32 Bits(const Element* element) {
    if constexpr (kPerWord == 1) return *reinterpret_cast<const u32*>(element);
    return *reinterpret_cast<const u16*>(element);
  }

  template <class Visit>
  static INLINE void ForEachRow(Visit visit) {
    UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const int row = pass * kRowsPerPass + threadIdx.x / kThreadsPerRow;
      if ((pass + 1) * kRowsPerPass <= Tile::kRows || row < Tile::kRows) visit(pass, row);
    }
  }

  const MmaArguments& args_;
  u32 held_[kPasses][2];
};
