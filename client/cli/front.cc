// The program named kerncache. It loads few libraries, so that it can serve the hits of
// `kerncache cc` quickly. For all else it becomes kerncache-cli, which starts in main.cc.

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "client/cc/quick_hit.h"
#include "client/cpp/local_files.h"
#include "common/status.h"
#include "fmt/core.h"

int main(int argc, char** argv) {
  if (argc > 2 && std::string_view(argv[1]) == "cc" && argv[2][0] != '-' &&
      kerncache::cc::TryQuickHit({argv + 2, argv + argc})) {
    _exit(0);
  }
  // Unlike /proc/self/exe, this needs no /proc.
  const auto* self = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  std::error_code ignored;
  const auto cli = std::filesystem::canonical(self, ignored).replace_filename("kerncache-cli");
  execv(cli.c_str(), argv);
  fmt::print(stderr, "kerncache: {}\n", kerncache::Message(kerncache::FileError("run", cli)));
  return 3;
}
