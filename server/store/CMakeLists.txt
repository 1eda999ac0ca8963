pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

kerncache_proto(record_proto server/store/record.proto ROOT ${PROJECT_SOURCE_DIR} DEPS cache_proto)
kerncache_library(store
  SOURCES budget.cc chunk_index.cc data_dir.cc database.cc encoding.cc entry_index.cc reader.cc
          reclaimer.cc repair.cc store.cc upkeep.cc upload.cc
  DEPS common record_proto absl::btree absl::flat_hash_map absl::node_hash_map
       absl::synchronization)
target_link_libraries(store PRIVATE PkgConfig::rocksdb PkgConfig::xxhash PkgConfig::zstd)
