kerncache_test(server_test SOURCES cache_test.cc laps_test.cc store_test.cc DEPS cache tuner_laps)
