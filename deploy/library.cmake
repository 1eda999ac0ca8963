# The C++ client, for find_package(kerncache).

include(CMakePackageConfigHelpers)

existing_targets(libraries
  admin_proto cache_proto client client_base common launch launch_core sha256 tuner_proto)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kerncache)
add_custom_target(libraries DEPENDS ${libraries})

install(TARGETS ${libraries} EXPORT kerncache-targets
        ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/kerncache COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT kerncache-targets NAMESPACE kerncache:: DESTINATION ${package_dir}
        COMPONENT development)
install(DIRECTORY ../client/cpp/include/ TYPE INCLUDE COMPONENT development)
install(DIRECTORY ../proto/kerncache ${PROJECT_BINARY_DIR}/generated/kerncache
        TYPE INCLUDE COMPONENT development
        FILES_MATCHING PATTERN *.proto PATTERN cache.pb.h PATTERN tuner.pb.h)

# A program that was written against one release keeps working with later ones.
write_basic_package_version_file(kerncache-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES kerncache-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/kerncache-config-version.cmake
              ../cmake/grpc.cmake
        DESTINATION ${package_dir} COMPONENT development)
