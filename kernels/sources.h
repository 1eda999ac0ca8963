// The CUDA sources, as they were when the program was built.

#ifndef KERNCACHE_KERNELS_SOURCES_H_
#define KERNCACHE_KERNELS_SOURCES_H_

#include <span>

#include "common/source_file.h"

namespace kerncache {

// They are named by their paths in the repository, as they include each other.
std::span<const SourceFile> CudaSources();

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_SOURCES_H_
