// The CUDA sources, as they were when the program was built.

#ifndef KERNCACHE_KERNELS_SOURCES_H_
#define KERNCACHE_KERNELS_SOURCES_H_

#include <span>

namespace kerncache {

struct SourceFile {
  const char* name;
  const char* text;
};

std::span<const SourceFile> CudaSources();

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_SOURCES_H_
