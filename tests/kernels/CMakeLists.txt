kerncache_test(kernels_test SOURCES kernels_test.cc DEPS cli_tables tuner_search)
target_compile_definitions(kernels_test
  PRIVATE KERNCACHE_CUDA_FOUND=$<BOOL:${KERNCACHE_CUDA_FOUND}>)
if(KERNCACHE_CUDA_FOUND)
  add_dependencies(kernels_test kerncache-nvrtc)
endif()
