kerncache_library(net SOURCES identity.cc listener.cc reception.cc DEPS cache Threads::Threads)
