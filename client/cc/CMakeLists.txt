pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

kerncache_proto(cc_proto client/cc/stored.proto ROOT ${PROJECT_SOURCE_DIR})
kerncache_library(cc
  SOURCES check.cc command_line.cc depfile.cc directives.cc entry.cc files.cc flags.cc key.cc
          known_files.cc memos.cc process.cc record.cc search.cc toolchain.cc wrapper.cc
  DEPS admin_proto cc_proto client absl::flat_hash_map absl::flat_hash_set absl::node_hash_map)
target_link_libraries(cc PRIVATE PkgConfig::xxhash)
