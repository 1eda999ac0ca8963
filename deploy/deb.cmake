# `deb` makes kerncache_VERSION_ARCH.deb and libkerncache-dev_VERSION_ARCH.deb, for the release of
# Debian or Ubuntu that builds them.

# Only a package may write to /etc: it alone keeps an admin's changes.
install(FILES kerncached.toml DESTINATION /etc/kerncache COMPONENT configuration EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The kerncache authors" CACHE STRING "The packages' maintainer")
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL runtime configuration development)
set(CPACK_COMPONENT_RUNTIME_GROUP service)
set(CPACK_COMPONENT_CONFIGURATION_GROUP service)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_SERVICE_PACKAGE_NAME kerncache)
set(CPACK_DEBIAN_SERVICE_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_SERVICE_DESCRIPTION "The daemon, its systemd unit and the kerncache command.")
set(CPACK_DEBIAN_SERVICE_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_SERVICE_PACKAGE_DEPENDS "adduser, init-system-helpers, procps")
set(CPACK_DEBIAN_SERVICE_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_SERVICE_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/debian/)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libkerncache-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The C++ client's headers and static libraries.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "libabsl-dev, libfmt-dev, libgrpc++-dev, libprotobuf-dev, libssl-dev, libzstd-dev, pkg-config")

include(CPack)

add_custom_target(deb
  COMMAND ${CMAKE_CPACK_COMMAND}
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
  DEPENDS programs ${libraries}
  COMMENT "Making the Debian packages")
