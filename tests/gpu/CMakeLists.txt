if(KERNCACHE_CUDA_FOUND)
  kerncache_program(launch_check
    SOURCES launch_check.cc
    DEPS client cli_tables cuda_library launch)
endif()
