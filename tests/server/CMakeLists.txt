kerncache_test(server_test
  SOURCES activity_test.cc cache_test.cc damage_test.cc limits_test.cc replicator_test.cc
          rounds_test.cc store_test.cc
  DEPS cache net report tuner_rounds PkgConfig::rocksdb)

# The tests that need it are skipped without it.
pkg_check_modules(fuse IMPORTED_TARGET fuse3)
if(fuse_FOUND)
  kerncache_program(network_fs SOURCES network_fs.cc DEPS PkgConfig::fuse)
endif()
