# Finds the headers of CUDA 12 or 13, in a toolkit or in NVIDIA's pip packages, and sets
# KERNCACHE_CUDA_FOUND. The libraries are loaded at run time. CMake's own module would insist on
# nvcc, which nothing here uses.

set(hints ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} /usr/local/cuda /opt/kerncache/cuda)
find_path(CUDA_HEADERS nvrtc.h HINTS ${hints} PATH_SUFFIXES include)

if(EXISTS ${CUDA_HEADERS}/cublasLt.h AND EXISTS ${CUDA_HEADERS}/cuda.h)
  set(KERNCACHE_CUDA_FOUND TRUE)
  add_library(cuda_headers INTERFACE)
  target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_HEADERS} ${CUDA_HEADERS}/cccl)
  # The programs look here too, so that a toolkit in an unusual place need be named only once.
  file(GLOB nvrtc ${CUDA_HEADERS}/../lib*/libnvrtc.so.1[23])
  list(TRANSFORM nvrtc REPLACE "/include/\\.\\.(/[^/]*)/[^/]*$" "\\1" OUTPUT_VARIABLE CUDA_LIBRARY_DIR)
else()
  message(WARNING "CUDA's headers were not found, so this build cannot tune. Set CUDAToolkit_ROOT.")
endif()
