kerncache_library(client
  SOURCES client.cc client_options.cc connection.cc endpoint.cc get.cc lease.cc local_files.cc
          put.cc requests.cc settings.cc staging.cc tune.cc
  DEPS common tuner_proto absl::function_ref absl::synchronization)
target_link_libraries(client PRIVATE kerncache::grpc PkgConfig::zstd Threads::Threads)
target_include_directories(client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
