# Defines kerncache::grpc. It is installed with the client, for other projects.
#
# pkg-config would take a quarter of a minute, to walk abseil's modules again for every query.

if(NOT TARGET kerncache::grpc)
  find_path(KERNCACHE_GRPC_HEADERS grpcpp/grpcpp.h REQUIRED)
  add_library(kerncache::grpc INTERFACE IMPORTED)
  target_include_directories(kerncache::grpc INTERFACE ${KERNCACHE_GRPC_HEADERS})
  foreach(name grpc++ grpc gpr)
    find_library(KERNCACHE_${name}_LIBRARY ${name} REQUIRED)
    target_link_libraries(kerncache::grpc INTERFACE ${KERNCACHE_${name}_LIBRARY})
  endforeach()
  # What gRPC's headers use.
  target_link_libraries(kerncache::grpc INTERFACE absl::cord absl::statusor absl::synchronization)
endif()
