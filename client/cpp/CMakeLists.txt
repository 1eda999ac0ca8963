# The part that needs no gRPC.
kerncache_library(client_base
  SOURCES client_options.cc endpoint.cc local_files.cc settings.cc
  DEPS common tuner_proto absl::function_ref)
target_include_directories(client_base PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

kerncache_library(client
  SOURCES client.cc connection.cc get.cc lease.cc put.cc requests.cc staging.cc tune.cc
  DEPS admin_proto client_base absl::synchronization)
target_link_libraries(client PRIVATE kerncache::grpc PkgConfig::zstd Threads::Threads)
