kerncache_library(common
  SOURCES files.cc log.cc paths.cc run.cc sha256.cc status.cc text.cc time.cc units.cc
  DEPS cache_proto absl::status absl::statusor absl::strings absl::time fmt::fmt OpenSSL::Crypto)
target_compile_definitions(common PUBLIC KERNCACHE_VERSION="${PROJECT_VERSION}")
