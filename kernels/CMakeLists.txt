file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/sources.cc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${cuda_sources}" -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${cuda_sources} embed.cmake
  VERBATIM)

kerncache_library(kernels
  SOURCES cost_model.cc gemm.cc kernel.cc names.cc plan.cc presets.cc space.cc tiling.cc
  GENERATED ${embedded}
  DEPS common tuner_proto)

kerncache_library(kernel_tables SOURCES csv.cc tables.cc DEPS kernels)
