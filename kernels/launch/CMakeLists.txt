# The launcher, twice: to be linked into programs, and for Python to load. It depends on nothing,
# since the Python package may have to build it.
set(sources driver.cc eligibility.cc idle_watch.cc interface.cc launcher.cc plan.cc table.cc trial.cc)
kerncache_library(launch_core SOURCES ${sources} DEPS ${CMAKE_DL_LIBS} Threads::Threads)
target_include_directories(launch_core PRIVATE .)
set_target_properties(launch_core PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_library(launch_module MODULE $<TARGET_OBJECTS:launch_core>)
target_link_libraries(launch_module PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# The process that loads it may have an older libstdc++.
target_link_options(launch_module PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--gc-sections,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(launch_module PROPERTIES
  LINKER_LANGUAGE CXX
  OUTPUT_NAME kerncache-launch-${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kerncache)
