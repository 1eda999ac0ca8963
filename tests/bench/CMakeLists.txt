if(KERNCACHE_CUDA_FOUND)
  kerncache_program(gemm_sweep SOURCES gemm_sweep.cc DEPS cli_tables tuner_search)
endif()
