if(NOT KERNCACHE_CUDA_FOUND)
  return()
endif()

kerncache_library(launch SOURCES driver.cc launcher.cc DEPS common tuner_proto ${CMAKE_DL_LIBS})
target_include_directories(launch SYSTEM PRIVATE ${CUDA_HEADERS})
target_include_directories(launch
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/cpp/include>)
