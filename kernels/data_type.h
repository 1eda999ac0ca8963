// The table of element types. All that the host knows of a type is its row.

#ifndef KERNCACHE_KERNELS_DATA_TYPE_H_
#define KERNCACHE_KERNELS_DATA_TYPE_H_

#include <string_view>

#include "kerncache/v1/tuner.pb.h"

namespace kerncache {

struct DataType {
  bool tensor_cores() const { return !ptx_name.empty(); }
  bool is_fp8() const { return size == 1; }

  std::string_view name;  // On the command line, and in the cache's keys.
  v1::Problem::DataType id;
  bool tf32 = false;  // Tells apart the two rows for FP32.
  int size;
  std::string_view cuda_name;  // In the kernels' sources.
  std::string_view ptx_name;   // In mma and wgmma. Empty if tensor cores cannot take it.
  int tensor_map_type;         // A CUtensorMapDataType. That for TF32 rounds as it loads.
  int cublas_type;             // A cudaDataType.
  // Whether cuBLAS may keep partial sums in it, if the problem allows reduced precision.
  bool reduced_precision = false;
  float tolerance;  // The error that rounding explains, in results whose spread is 1.
};

inline constexpr DataType kDataTypes[] = {
    {"bf16", v1::Problem::BF16, false, 2, "Bf16", "bf16", 1, 14, true, 1e-2},
    {"fp16", v1::Problem::FP16, false, 2, "Fp16", "f16", 1, 2, true, 5e-3},
    {"fp32", v1::Problem::FP32, false, 4, "float", "", 7, 0, false, 2e-4},
    {"tf32", v1::Problem::FP32, true, 4, "float", "tf32", 11, 0, false, 5e-3},
    {"e4m3", v1::Problem::E4M3, false, 1, "E4m3", "e4m3", 0, 28, false, 2e-2},
    {"e5m2", v1::Problem::E5M2, false, 1, "E5m2", "e5m2", 0, 29, false, 2e-2},
};

// Returns null if there is no such row.
inline const DataType* FindDataType(v1::Problem::DataType id, bool allow_tf32 = false) {
  const DataType* found = nullptr;
  for (const DataType& type : kDataTypes) {
    if (type.id == id && (!type.tf32 || allow_tf32)) found = &type;
  }
  return found;
}

// That of the problem's A.
inline const DataType* DataTypeOf(const v1::Problem& problem) {
  return FindDataType(problem.dtype(), problem.allow_tf32());
}

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_DATA_TYPE_H_
