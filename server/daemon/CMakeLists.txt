find_package(tomlplusplus REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-pull)

kerncache_library(config SOURCES config.cc config_file.cc settings.cc DEPS cache net)
target_link_libraries(config PRIVATE tomlplusplus::tomlplusplus)

kerncache_program(kerncached
  SOURCES daemon.cc flags.cc main.cc metrics.cc resources.cc systemd.cc
  DEPS config remote resp rpc CLI11::CLI11 PkgConfig::prometheus)
