# Apart, so that a program that hashes nothing does not load OpenSSL.
kerncache_library(sha256 SOURCES sha256.cc DEPS absl::strings OpenSSL::Crypto)

kerncache_library(common
  SOURCES files.cc log.cc paths.cc run.cc status.cc text.cc time.cc units.cc version.cc
  DEPS cache_proto sha256 absl::status absl::statusor absl::strings absl::time fmt::fmt)
target_compile_definitions(common PRIVATE KERNCACHE_VERSION="${PROJECT_VERSION}")
