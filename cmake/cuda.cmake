# Finds the parts of CUDA 13 that the tuner needs, in a toolkit or in NVIDIA's pip packages, and
# sets KERNCACHE_CUDA_FOUND. CMake's own module would insist on nvcc, which nothing here uses.

set(hints ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} /usr/local/cuda /opt/kerncache/cuda)
find_path(CUDA_HEADERS nvrtc.h HINTS ${hints} PATH_SUFFIXES include)
find_library(NVRTC_LIBRARY libnvrtc.so.13 HINTS ${hints} PATH_SUFFIXES lib64 lib)
find_library(CUBLASLT_LIBRARY libcublasLt.so.13 HINTS ${hints} PATH_SUFFIXES lib64 lib)

if(CUDA_HEADERS AND NVRTC_LIBRARY AND CUBLASLT_LIBRARY)
  set(KERNCACHE_CUDA_FOUND TRUE)
  add_library(cuda_headers INTERFACE)
  target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_HEADERS} ${CUDA_HEADERS}/cccl)
else()
  message(WARNING "CUDA 13 was not found, so this build cannot tune. Set CUDAToolkit_ROOT.")
endif()
