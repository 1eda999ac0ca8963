file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu *.cuh arguments.h)
kerncache_embed(embedded CudaSources kernels/sources.h ${PROJECT_SOURCE_DIR} ${cuda_sources})

file(GLOB family_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cc)
list(FILTER family_sources EXCLUDE REGEX ^launch/)
kerncache_library(kernels
  SOURCES cost_model.cc epilogue.cc family.cc gemm.cc kernel.cc names.cc plan.cc presets.cc
          ranges.cc scales.cc space.cc tensor_map.cc tiling.cc ${family_sources}
  GENERATED ${embedded}
  DEPS common tuner_proto)
