kerncache_test(client_test SOURCES client_test.cc DEPS client)
target_compile_definitions(client_test PRIVATE KERNCACHED="$<TARGET_FILE:kerncached>")
add_dependencies(client_test kerncached)
