// Reading what is particular to a GEMM of FP8 operands. These complete `gemm`, and bring the
// message into its canonical form. They return INVALID_ARGUMENT for one that is malformed.

#ifndef KERNCACHE_KERNELS_SCALES_H_
#define KERNCACHE_KERNELS_SCALES_H_

#include "absl/status/status.h"
#include "kernels/gemm.h"

namespace kerncache {

// Comes before the operands are read. Takes GEMMs of other types too.
absl::Status ReadFp8Types(v1::Matmul& matmul, Gemm& gemm);

// Comes last.
absl::Status ReadScales(v1::Matmul::Fp8& fp8, Gemm& gemm);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_SCALES_H_
