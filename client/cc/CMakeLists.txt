pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

kerncache_proto(cc_proto client/cc/stored.proto ROOT ${PROJECT_SOURCE_DIR})
kerncache_proto(cc_trace_proto client/cc/trace.proto ROOT ${PROJECT_SOURCE_DIR})

# All that a hit takes. It needs no gRPC.
kerncache_library(cc_hit
  SOURCES check.cc command_line.cc depfile.cc directives.cc files.cc flags.cc key.cc known_files.cc
          memos.cc outputs.cc ownership.cc process.cc quick_hit.cc report.cc search.cc
          toolchain.cc variants.cc
  DEPS cc_proto client_base absl::flat_hash_map absl::flat_hash_set absl::node_hash_map)
target_link_libraries(cc_hit PRIVATE PkgConfig::xxhash)

kerncache_library(cc
  SOURCES capture.cc compare.cc elf_file.cc embedded_paths.cc entry.cc fresh_compile.cc
          observation.cc probe.cc programs.cc record.cc roots.cc scanner.cc system_calls.cc
          tracer.cc wrapper.cc
  DEPS cc_hit cc_trace_proto client)

# It is loaded into other programs, so it takes none of this build's flags. tracer.cc embeds it,
# which leaves nothing to install.
set(library ${CMAKE_CURRENT_BINARY_DIR}/report_getenv.so)
add_custom_command(
  OUTPUT ${library}
  COMMAND ${CMAKE_C_COMPILER} -shared -fPIC -O2 -s -Wall -Wextra -o ${library}
          ${CMAKE_CURRENT_SOURCE_DIR}/report_getenv.c
  DEPENDS report_getenv.c report_getenv.h)
target_sources(cc PRIVATE ${library})
target_compile_definitions(cc PRIVATE KERNCACHE_GETENV_LIBRARY="${library}")
get_target_property(sources cc SOURCES)
list(FILTER sources INCLUDE REGEX "\\.cc$")
set_source_files_properties(${sources} PROPERTIES OBJECT_DEPENDS ${library})
