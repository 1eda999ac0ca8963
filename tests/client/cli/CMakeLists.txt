add_library(other_host MODULE)
_kerncache_target(other_host SOURCES other_host.cc)
set_target_properties(other_host PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
