// The tensor memory accelerator, for three dimensions.

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "tests/emulator/machine.h"

namespace kerncache::emulator {
namespace {

struct Tensor {
  char* data;
  unsigned element_size, swizzle_width;
  std::array<int64_t, 3> sizes, strides;
  unsigned columns, rows;  // Of a box.
};
static_assert(sizeof(Tensor) <= sizeof(CUtensorMap));

// Calls visit(shared, global) for each element. `global` is null outside of the tensor.
template <typename Visit>
void ForEachElement(unsigned rank, unsigned address, const Tensor& t, const BoxAt& box,
                    Visit visit) {
  Check(address % 128 == 0, "a box in shared memory is not aligned to 128 bytes");
  Check(box.x * t.element_size % 16 == 0, "a box starts within 16 bytes of a row");
  for (int64_t y = box.y; y < box.y + t.rows; ++y) {
    for (int64_t x = box.x; x < box.x + t.columns; ++x, address += t.element_size) {
      const bool inside = std::min<int64_t>({x, y, box.z}) >= 0 && x < t.sizes[0] &&
                          y < t.sizes[1] && box.z < t.sizes[2];
      visit(SharedAt(rank, Swizzled(address, t.swizzle_width)),
            inside ? t.data + x * t.strides[0] + y * t.strides[1] + box.z * t.strides[2] : nullptr);
    }
  }
}

}  // namespace

void StartBulkCopy(unsigned target, const void* source, unsigned bytes, unsigned barrier) {
  Check((target | reinterpret_cast<uintptr_t>(source) | bytes) % 16 == 0,
        "a bulk copy is not aligned to 16 bytes");
  Defer([=, rank = Here().rank] {
    for (unsigned i = 0; i < bytes; i += 16) {
      std::memcpy(SharedAt(rank, target + i), static_cast<const char*>(source) + i, 16);
    }
    UpdateMbarrier(rank, barrier, 0, -static_cast<int>(bytes));
  });
}

void StartLoad(unsigned rank, unsigned target, const BoxAt& box, unsigned barrier) {
  Defer([=, tensor = *static_cast<const Tensor*>(box.map)] {
    const size_t size = tensor.element_size;
    ForEachElement(rank, target, tensor, box, [&](void* shared, const char* global) {
      global ? std::memcpy(shared, global, size) : std::memset(shared, 0, size);
    });
    UpdateMbarrier(rank, barrier, 0, -static_cast<int>(size * tensor.columns * tensor.rows));
  });
}

void StartStore(unsigned source, const BoxAt& box) {
  if (box.map != nullptr) {
    Stores().Add([=, tensor = *static_cast<const Tensor*>(box.map)] {
      ForEachElement(Here().rank, source, tensor, box, [&](const void* shared, char* global) {
        if (global) std::memcpy(global, shared, tensor.element_size);
      });
    });
  }
  Stores().Commit();
}

void AwaitStores(int pending) { Stores().Await(pending); }

}  // namespace kerncache::emulator

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  const unsigned size = type == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                        : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                                                                 : 4;
  const unsigned width = 16 << swizzle;
  if (rank != 3 || (reinterpret_cast<uintptr_t>(address) | strides[0] | strides[1]) % 16 != 0 ||
      sizes[0] * sizes[1] * sizes[2] == 0 || box[0] * size != width || box[1] - 1 >= 256) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  kerncache::emulator::Tensor tensor = {
      static_cast<char*>(address), size, width, {}, {size}, box[0], box[1]};
  std::copy_n(sizes, 3, tensor.sizes.begin());
  std::copy_n(strides, 2, tensor.strides.begin() + 1);
  std::memcpy(map, &tensor, sizeof(tensor));
  return CUDA_SUCCESS;
}
