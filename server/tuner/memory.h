// The GPU memory that tuning takes.

#ifndef KERNCACHE_SERVER_TUNER_MEMORY_H_
#define KERNCACHE_SERVER_TUNER_MEMORY_H_

#include <cstdint>

#include "common/units.h"
#include "kernels/gemm.h"

namespace kerncache::tuner {

// The most beside other processes, while no caller waits: with the context and NVIDIA's libraries.
inline constexpr uint64_t kSmallMemory = 960 * kMiB;
// Those take the rest. A context has 262 MiB on an H100, once its threads' stacks are given up.
inline constexpr uint64_t kSmallBuffers = 544 * kMiB;

// Its buffers once, and the reference result.
inline uint64_t LeastMemoryFor(const Gemm& gemm) {
  uint64_t bytes = gemm.outputs() * sizeof(float);
  for (const Buffer& buffer : gemm.buffers()) bytes += buffer.size;
  return bytes;
}

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_MEMORY_H_
