file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu *.cuh arguments.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/sources.cc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${cuda_sources}" -DROOT=${PROJECT_SOURCE_DIR}
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${cuda_sources} embed.cmake
  VERBATIM)

file(GLOB family_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cc)
list(FILTER family_sources EXCLUDE REGEX ^launch/)
kerncache_library(kernels
  SOURCES cost_model.cc family.cc gemm.cc kernel.cc names.cc plan.cc presets.cc ranges.cc
          scales.cc space.cc tensor_map.cc tiling.cc ${family_sources}
  GENERATED ${embedded}
  DEPS common tuner_proto)
