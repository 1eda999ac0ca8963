kerncache_library(net SOURCES identity.cc listener.cc DEPS cache Threads::Threads)
