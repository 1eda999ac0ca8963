cmake_minimum_required(VERSION 3.25)

set(version_file client/python/kerncache/_version.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_file})
file(STRINGS ${version_file} version REGEX "^__version__")
string(REGEX MATCH "[0-9][0-9.]*" version "${version}")

project(kerncache VERSION ${version} LANGUAGES C CXX
        DESCRIPTION "A compile and autotune cache for the PyTorch workers of a GPU node")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# GCC otherwise spends part of a large file's time collecting its garbage.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1048576>)

include(CTest)
include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(kernels/launch)
add_subdirectory(client/cpp)
add_subdirectory(client/cpp/launch)
add_subdirectory(client/cc)
add_subdirectory(client/cli)
add_subdirectory(server)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
add_subdirectory(deploy)  # Last: it installs the targets above.
