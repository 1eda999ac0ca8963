find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

kerncache_library(rpc
  SOURCES admin_service.cc cache_service.cc gate.cc logins.cc server.cc tuner_service.cc
          wing.cc
  DEPS cache net tuner)
target_link_libraries(rpc PRIVATE services ${GRPC_REFLECTION})
