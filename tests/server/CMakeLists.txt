kerncache_test(server_test
  SOURCES cache_test.cc damage_test.cc limits_test.cc replicator_test.cc rounds_test.cc
          store_test.cc
  DEPS cache net tuner_rounds PkgConfig::rocksdb)
