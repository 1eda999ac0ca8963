add_library(services STATIC)
target_link_libraries(services PUBLIC kerncache::grpc)
set_target_properties(services PROPERTIES UNITY_BUILD ${KERNCACHE_JOIN_SOURCES})

set(root ${CMAKE_CURRENT_SOURCE_DIR})
kerncache_proto(cache_proto kerncache/v1/cache.proto ROOT ${root} GRPC services)
kerncache_proto(admin_proto kerncache/v1/admin.proto ROOT ${root} GRPC services DEPS cache_proto)
kerncache_proto(tuner_proto kerncache/v1/tuner.proto ROOT ${root} GRPC services)
