kerncache_test(server_test
  SOURCES cache_test.cc damage_test.cc rounds_test.cc store_test.cc
  DEPS cache tuner_rounds PkgConfig::rocksdb)
