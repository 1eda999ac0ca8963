# Every build compiles and lints the targets, but only the sanitize preset has libFuzzer to run them.
kerncache_library(fuzz_targets SOURCES fuzz.cc DEPS cli_archive config cli_tables remote resp)
kerncache_unoptimized(fuzz_targets)
if(NOT KERNCACHE_FUZZ)
  return()
endif()

add_executable(fuzz $<TARGET_OBJECTS:fuzz_targets>)
target_link_libraries(fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
foreach(target archive commands config frames stored tables)
  add_test(NAME fuzz_${target}
           COMMAND fuzz -seed=1 -runs=1000 -seed_inputs=${CMAKE_CURRENT_SOURCE_DIR}/seeds/${target})
  set_tests_properties(fuzz_${target} PROPERTIES ENVIRONMENT FUZZ_TARGET=${target})
endforeach()
