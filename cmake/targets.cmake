# How this project declares its targets. Each function takes NAME SOURCES ... [DEPS ...], and
# [GENERATED ...] for sources that are not to be checked.

option(KERNCACHE_JOIN_SOURCES "Compile and check each target's sources as one file" ON)

find_program(CLANG_TIDY clang-tidy)
add_custom_target(tidy)

# Most of the time for a source goes into the libraries' headers, so a target reads them once. Its
# sources must therefore not give two private things one name. Sets `result` to what to compile.
function(_kerncache_join name result)
  set(alone)
  set(joined)
  foreach(source IN LISTS ARGN)
    # clang-tidy would take a using-declaration for used if a later source used that name.
    file(STRINGS ${source} declarations REGEX "^using [A-Za-z0-9_:]*::[^=]*$")
    if(declarations OR NOT KERNCACHE_JOIN_SOURCES)
      list(APPEND alone ${source})
    else()
      list(APPEND joined ${source})
    endif()
  endforeach()

  list(LENGTH joined count)
  if(count GREATER 1)
    list(TRANSFORM joined PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
    set(script ${PROJECT_SOURCE_DIR}/cmake/join.cmake)
    add_custom_command(
      OUTPUT ${name}.joined.cc
      COMMAND ${CMAKE_COMMAND} "-DSOURCES=${joined}" -DOUTPUT=${name}.joined.cc -P ${script}
      DEPENDS ${joined} ${script}
      VERBATIM)
    set(joined ${name}.joined.cc)
  endif()
  set(${result} ${joined} ${alone} PARENT_SCOPE)
endfunction()

# Gives a target the project's warnings, and makes `tidy` check each source whose object changed.
function(_kerncache_target name)
  cmake_parse_arguments(arg "" "" "SOURCES;GENERATED;DEPS" ${ARGN})
  _kerncache_join(${name} sources ${arg_SOURCES})
  target_sources(${name} PRIVATE ${sources} ${arg_GENERATED})
  target_link_libraries(${name} PUBLIC ${arg_DEPS})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  if(KERNCACHE_JOIN_SOURCES)  # After a #line, GCC takes a source for a header.
    target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()

  set(stamps)
  foreach(source IN LISTS sources)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}.dir/${source}.o)
    get_source_file_property(path ${source} LOCATION)
    add_custom_command(
      OUTPUT ${object}.tidy
      COMMAND ${PROJECT_SOURCE_DIR}/cmake/tidy.sh ${path} ${CLANG_TIDY} --quiet
              -p ${PROJECT_BINARY_DIR} --config-file=${PROJECT_SOURCE_DIR}/.clang-tidy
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

# For code that takes longer to optimize than it ever runs.
function(kerncache_unoptimized name)
  target_compile_options(${name} PRIVATE -O0)
endfunction()

function(kerncache_test name)
  kerncache_program(${name} ${ARGN})
  kerncache_unoptimized(${name})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

# Puts the text of files into a source that defines `function`, and sets `result` to its path. See
# embed.cmake.
function(kerncache_embed result function header root)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cc)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DSOURCES=${ARGN}" -DROOT=${root} -DFUNCTION=${function}
            -DHEADER=${header} -DOUTPUT=${output} -P ${script}
    DEPENDS ${ARGN} ${script}
    VERBATIM)
  set(${result} ${output} PARENT_SCOPE)
endfunction()

# Compiles one .proto file, named relative to ROOT, into the library NAME. Its services go into
# the library GRPC, so that messages can be used without gRPC.
function(kerncache_proto name file)
  cmake_parse_arguments(arg "" "GRPC;ROOT" "DEPS" ${ARGN})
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
    target_sources(${arg_GRPC} PRIVATE ${stem}.grpc.pb.cc)
    target_link_libraries(${arg_GRPC} PUBLIC ${name})
  endif()
endfunction()

include(GoogleTest)
