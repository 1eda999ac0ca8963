# Defines kerncache::client and kerncache::launch.

include(CMakeFindDependencyMacro)
find_dependency(absl)
find_dependency(fmt)
find_dependency(OpenSSL)
find_dependency(PkgConfig)
find_dependency(Protobuf)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/grpc.cmake)
pkg_check_modules(zstd REQUIRED QUIET IMPORTED_TARGET libzstd)

include(${CMAKE_CURRENT_LIST_DIR}/kerncache-targets.cmake)
set_property(TARGET kerncache::client APPEND PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_20)
