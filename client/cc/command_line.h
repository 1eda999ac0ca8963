// Reading a compiler's command line.

#ifndef KERNCACHE_CLIENT_CC_COMMAND_LINE_H_
#define KERNCACHE_CLIENT_CC_COMMAND_LINE_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cc/process.h"

namespace kerncache::cc {

// The depfile that the caller asks for.
struct DepfileRequest {
  // Empty for none.
  std::string path;
  // As they are to be written.
  std::string targets;
  bool with_system_headers = false;
  bool with_phony_targets = false;
};

// The compile of one source into one object or cubin.
struct Compile {
  std::string compiler;
  bool is_nvcc = false;
  std::string source;
  // The suffix that an empty source of the same language would have, for the host's compiler.
  std::string probe_suffix;
  bool is_cuda = false;
  bool makes_cubin = false;
  // Whether its device code is to be linked with other objects'.
  bool is_relocatable = false;
  std::string output;
  DepfileRequest depfile;
  // The files of -include, in order.
  Words forced;
  // Those of --options-file, whose flags are among the rest.
  Words options_files;
  // The values of -D.
  Words definitions;

  // The command, less the flags for a depfile.
  Words command;
  // The flags that count in a key, with no paths of places among them.
  Words settings;
  // The flags that bear on which compiler runs, for what machine, and where it finds headers.
  Words probe_flags;
};

// Also reads the flags in nvcc's variables and options files. An error gives the reason why the
// command cannot be cached.
absl::StatusOr<Compile> ParseCompile(const Words& command);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_COMMAND_LINE_H_
