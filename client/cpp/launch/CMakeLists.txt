kerncache_library(launch SOURCES launcher.cc DEPS common launch_core tuner_proto)
target_include_directories(launch
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/cpp/include>)
