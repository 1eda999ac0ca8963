if(KERNCACHE_CUDA_FOUND)
  kerncache_program(launch_check
    SOURCES launch_check.cc
    DEPS client cuda_headers cli_tables launch)
endif()
