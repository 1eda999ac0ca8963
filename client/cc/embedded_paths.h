// Whether an object is right only at the paths where it was compiled.

#ifndef KERNCACHE_CLIENT_CC_EMBEDDED_PATHS_H_
#define KERNCACHE_CLIENT_CC_EMBEDDED_PATHS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "client/cc/command_line.h"
#include "client/cc/elf_file.h"

namespace kerncache::cc {

// Whether a loaded section has one of these paths, in plain text.
bool HoldsPath(const ElfFile& object, const Words& paths);

// Whether the object may depend on the path of one of these files. That need not show in it: the
// compiler may have taken the path's length, or compressed it. `definitions` has those of all the
// compile's macros, as in Directives.
absl::StatusOr<bool> MayUsePath(const Compile& compile, const ElfFile& object, const Words& paths,
                                std::string_view definitions);

// Whether the object would clash in a link with itself, but not with one that nvcc has made from a
// copy of its source.
bool HasModuleSymbols(const Compile& compile, const ElfFile& object);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_EMBEDDED_PATHS_H_
