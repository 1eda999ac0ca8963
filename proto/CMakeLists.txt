set(root ${CMAKE_CURRENT_SOURCE_DIR})
kerncache_proto(cache_proto kerncache/v1/cache.proto ROOT ${root} GRPC)
kerncache_proto(admin_proto kerncache/v1/admin.proto ROOT ${root} GRPC DEPS cache_proto)
kerncache_proto(tuner_proto kerncache/v1/tuner.proto ROOT ${root} GRPC)
