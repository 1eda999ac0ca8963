// Remembering what a compiler has said of itself. See probe.h.

#ifndef KERNCACHE_CLIENT_CC_TOOLCHAIN_H_
#define KERNCACHE_CLIENT_CC_TOOLCHAIN_H_

#include <optional>
#include <string>

#include "client/cc/command_line.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

void RememberToolchain(const Compile& compile, Toolchain toolchain);

// The earlier answer, if there is one that still holds.
std::optional<Toolchain> RecallToolchain(const Compile& compile);

// What the witness's stamp would be now.
std::string Stamp(const Toolchain::Witness& witness);

// Whether its programs and directories are still the same ones.
bool IsUpToDate(const Toolchain& toolchain);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_TOOLCHAIN_H_
