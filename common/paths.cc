#include "common/paths.h"

#include <unistd.h>

#include <cstdlib>

#include "fmt/core.h"

namespace kerncache {

std::string UserRuntimeDir() {
  const char* base = std::getenv("XDG_RUNTIME_DIR");
  if (base != nullptr && *base != '\0') return fmt::format("{}/kerncache", base);
  return fmt::format("/tmp/kerncache-{}", geteuid());
}

}  // namespace kerncache
