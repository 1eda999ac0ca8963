find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

kerncache_library(rpc
  SOURCES admin_service.cc cache_service.cc call_admitter.cc login_tokens.cc per_user_server.cc
          server.cc tuner_service.cc
  DEPS cache net report tuner)
target_link_libraries(rpc PRIVATE services ${GRPC_REFLECTION})
