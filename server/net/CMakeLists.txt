kerncache_library(net
  SOURCES identity.cc listener.cc connection_admitter.cc
  DEPS cache Threads::Threads)
