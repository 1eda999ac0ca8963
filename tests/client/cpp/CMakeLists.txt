kerncache_test(client_test SOURCES client_test.cc DEPS client)
target_compile_definitions(client_test PRIVATE
  KERNCACHED="$<TARGET_FILE:kerncached>"
  KERNCACHE_CUDA_FOUND=$<BOOL:${KERNCACHE_CUDA_FOUND}>
  COMPATIBILITY_DIR="${PROJECT_SOURCE_DIR}/tests/compatibility")
add_dependencies(client_test kerncached)
if(KERNCACHE_CUDA_FOUND)
  target_link_libraries(client_test PRIVATE launch)
endif()
