pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

kerncache_proto(cc_proto client/cc/stored.proto ROOT ${PROJECT_SOURCE_DIR})

# All that a hit takes. It needs no gRPC.
kerncache_library(cc_hit
  SOURCES check.cc command_line.cc depfile.cc directives.cc files.cc flags.cc key.cc known_files.cc
          memos.cc outputs.cc process.cc quick_hit.cc search.cc toolchain.cc variants.cc
  DEPS cc_proto client_base absl::flat_hash_map absl::flat_hash_set absl::node_hash_map)
target_link_libraries(cc_hit PRIVATE PkgConfig::xxhash)

kerncache_library(cc SOURCES entry.cc record.cc scanner.cc wrapper.cc DEPS cc_hit client)
