if(KERNCACHE_CUDA_FOUND)
  add_library(emulator SHARED)
  _kerncache_target(emulator
    SOURCES compiler.cc driver.cc machine.cc tma.cc wgmma.cc
    DEPS cuda_headers fmt::fmt)
  target_compile_definitions(emulator PRIVATE KERNCACHE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(emulator PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
  foreach(name nvrtc cublasLt)
    add_custom_command(TARGET emulator POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 lib${name}.so.12
      WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
  endforeach()
endif()
