find_package(LibArchive REQUIRED)

kerncache_library(cli_archive SOURCES archive.cc output.cc DEPS client LibArchive::LibArchive)
kerncache_library(cli_tables SOURCES tables/csv.cc tables/problems.cc DEPS kernels)
kerncache_program(kerncache
  SOURCES activity.cc cc.cc command.cc commands.cc completion.cc doctor.cc export.cc
          gemm_output.cc job.cc jobs.cc list.cc main.cc own_daemon.cc parser.cc pin.cc
          prefetch.cc remove.cc run.cc runs.cc selection.cc settings.cc show.cc snapshot.cc
          status.cc subprocess.cc top.cc transfer.cc tune.cc verify.cc why.cc
  DEPS admin_proto cc cli_archive client cli_tables CLI11::CLI11)
