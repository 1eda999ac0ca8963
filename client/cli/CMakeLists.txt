find_package(LibArchive REQUIRED)

kerncache_library(cli_archive SOURCES archive.cc output.cc DEPS client LibArchive::LibArchive)
kerncache_library(cli_tables SOURCES tables/csv.cc tables/problems.cc DEPS kernels)
set(page ${CMAKE_CURRENT_SOURCE_DIR}/report/page)
file(GLOB page_files CONFIGURE_DEPENDS ${page}/*)
kerncache_embed(embedded PageFiles client/cli/report/page_files.h ${page} ${page_files})
kerncache_program(kerncache-cli
  SOURCES activity.cc cc.cc command.cc commands.cc completion.cc daemon_settings.cc doctor.cc
          export.cc gemm_output.cc job.cc jobs.cc list.cc main.cc own_daemon.cc parser.cc pin.cc
          prefetch.cc remove.cc run.cc running_daemon.cc selection.cc settings.cc show.cc
          snapshot.cc status.cc stop.cc subprocess.cc top.cc transfer.cc tune.cc verify.cc
          report/page.cc report/report.cc report/runs.cc report/verdict.cc report/why.cc
  GENERATED ${embedded}
  DEPS cc cli_archive client cli_tables CLI11::CLI11)

# Loading abseil's 30 libraries takes a third of a hit. Where there are archives, they come first.
set(archives)
get_target_property(shared_protobuf protobuf::libprotobuf LOCATION)
get_filename_component(library_dir ${shared_protobuf} DIRECTORY)
if(EXISTS ${library_dir}/libprotobuf.a AND EXISTS ${library_dir}/libabsl_base.a)
  file(GLOB archives ${library_dir}/libabsl_*.a ${library_dir}/libprotobuf.a)
  foreach(target cc_hit cc_proto client_base common cache_proto)
    list(PREPEND archives $<TARGET_FILE:${target}>)
  endforeach()
  set(archives -Wl,--start-group ${archives} -Wl,--end-group)
endif()
kerncache_program(kerncache SOURCES front.cc DEPS ${archives} cc_hit)
target_link_options(kerncache PRIVATE LINKER:--as-needed,--gc-sections)
add_dependencies(kerncache kerncache-cli)
