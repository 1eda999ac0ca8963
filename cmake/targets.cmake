# How this project declares its targets. Each function takes NAME SOURCES ... [DEPS ...].

find_program(CLANG_TIDY clang-tidy)
add_custom_target(tidy)

# Gives a target the project's warnings, and makes `tidy` check each source whose object changed.
function(_kerncache_target name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS" ${ARGN})
  target_sources(${name} PRIVATE ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_DEPS})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)

  set(stamps)
  foreach(source IN LISTS arg_SOURCES)
    if(IS_ABSOLUTE ${source})  # Generated.
      continue()
    endif()
    set(object ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}.dir/${source}.o)
    add_custom_command(
      OUTPUT ${object}.tidy
      COMMAND ${CLANG_TIDY} --quiet -p ${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
      COMMAND ${CMAKE_COMMAND} -E touch ${object}.tidy
      DEPENDS ${object} ${PROJECT_SOURCE_DIR}/.clang-tidy
      COMMENT "Checking ${source}")
    list(APPEND stamps ${object}.tidy)
  endforeach()
  add_custom_target(tidy_${name} DEPENDS ${stamps})
  add_dependencies(tidy tidy_${name})
endfunction()

function(kerncache_library name)
  add_library(${name} STATIC)
  _kerncache_target(${name} ${ARGN})
endfunction()

function(kerncache_program name)
  add_executable(${name})
  _kerncache_target(${name} ${ARGN})
endfunction()

function(kerncache_test name)
  kerncache_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

# Compiles one .proto file, named relative to ROOT, into the library NAME. With GRPC, its services
# go into a second library, NAME_grpc, so that messages can be used without gRPC.
function(kerncache_proto name file)
  cmake_parse_arguments(arg "GRPC" "ROOT" "DEPS" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  string(REGEX REPLACE "\\.proto$" "" stem ${out}/${file})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(options --cpp_out=${out} -I ${arg_ROOT} -I ${PROJECT_SOURCE_DIR}/proto)
  if(arg_GRPC)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND options --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc ${options} ${arg_ROOT}/${file}
    DEPENDS ${arg_ROOT}/${file})

  add_library(${name} STATIC ${stem}.pb.cc)
  target_include_directories(${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf ${arg_DEPS})
  if(arg_GRPC)
    add_library(${name}_grpc STATIC ${stem}.grpc.pb.cc)
    target_link_libraries(${name}_grpc PUBLIC ${name} PkgConfig::grpc)
  endif()
endfunction()

include(GoogleTest)
