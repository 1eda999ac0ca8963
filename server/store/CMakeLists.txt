pkg_check_modules(lz4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET GLOBAL rocksdb)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

kerncache_proto(record_proto server/store/record.proto ROOT ${PROJECT_SOURCE_DIR} DEPS cache_proto)
kerncache_library(store
  SOURCES budget.cc chunk_index.cc data_dir.cc database.cc disk.cc encoding.cc entry_index.cc
          live_records.cc maintenance.cc raw_reader.cc reader.cc reclaimer.cc recovery.cc repair.cc
          salvage.cc store.cc upload.cc
  DEPS common record_proto absl::btree absl::flat_hash_map absl::node_hash_map
       absl::synchronization)
target_link_libraries(store
  PRIVATE PkgConfig::lz4 PkgConfig::rocksdb PkgConfig::xxhash PkgConfig::zstd)
