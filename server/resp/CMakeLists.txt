kerncache_library(resp
  SOURCES connection.cc data_commands.cc hit_commands.cc keys.cc parser.cc reply.cc server.cc
          session.cc user_thread_pool.cc
  DEPS cache net)
target_link_libraries(resp PRIVATE OpenSSL::SSL)
# asio 1.22 does not notice by itself that clang has coroutines.
target_compile_definitions(resp PRIVATE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
# clang 14 cannot apply this one check of UBSan's to coroutines.
target_compile_options(resp PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
