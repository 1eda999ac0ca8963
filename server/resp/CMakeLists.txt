kerncache_library(resp
  SOURCES connection.cc data_commands.cc keys.cc parser.cc reply.cc server.cc session.cc
  DEPS cache net)
target_link_libraries(resp PRIVATE OpenSSL::SSL)
