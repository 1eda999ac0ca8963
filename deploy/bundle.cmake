# `bundle` makes kerncache-bundle.tar.gz, which runs from any directory of a node that has glibc and
# libstdc++ at least as new as this machine's.

set(only_in_bundle COMPONENT bundle EXCLUDE_FROM_ALL)

install(TARGETS ${programs} ${test_programs} RUNTIME_DEPENDENCY_SET bundled_libraries
        DESTINATION bin ${only_in_bundle})
install(RUNTIME_DEPENDENCY_SET bundled_libraries
        PRE_EXCLUDE_REGEXES
          "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\\+\\+)\\.so" "^lib(cublas|cuda|nv)"
        DESTINATION lib ${only_in_bundle})
install(DIRECTORY ../client/python ../tests DESTINATION . USE_SOURCE_PERMISSIONS ${only_in_bundle}
        REGEX "/(__pycache__|_launch|build|\\.[a-z]+_cache|[a-z]+\\.egg-info)$" EXCLUDE)
install(TARGETS launch_module DESTINATION python/kerncache/gemm ${only_in_bundle})
# In place of the package's link to the launcher's sources, which the dispatcher needs the header of.
install(FILES ../kernels/launch/interface.h DESTINATION python/kerncache/gemm/_launch
        ${only_in_bundle})
install(FILES ../pytest.ini DESTINATION . ${only_in_bundle})

add_custom_target(bundle
  COMMAND ${CMAKE_COMMAND} -E rm -rf kerncache
  COMMAND ${CMAKE_COMMAND} -E env --unset=DESTDIR
          ${CMAKE_COMMAND} --install . --component bundle --prefix kerncache --strip >install.log
  COMMAND ${CMAKE_COMMAND} -E tar czf ${PROJECT_BINARY_DIR}/kerncache-bundle.tar.gz kerncache
  DEPENDS programs ${test_programs}
  COMMENT "Making kerncache-bundle.tar.gz")
