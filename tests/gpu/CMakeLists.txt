if(KERNCACHE_CUDA_FOUND)
  kerncache_program(launch_check
    SOURCES launch_check.cc
    DEPS client cuda_headers kernel_tables launch)
endif()
