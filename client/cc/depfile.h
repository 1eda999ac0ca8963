// Make's rules, in which compilers list the files that they have read.

#ifndef KERNCACHE_CLIENT_CC_DEPFILE_H_
#define KERNCACHE_CLIENT_CC_DEPFILE_H_

#include <string>
#include <string_view>

#include "client/cc/command_line.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

std::string EscapeForMake(std::string_view path);

// Returns the prerequisites of a rule whose target has no colon. nvcc escapes only spaces.
Words ParseDepfile(std::string_view rule, bool from_nvcc);

// Lays the rule out as that compiler does. The first of `files` is the source.
std::string FormatDepfile(const Compile& compile, const Toolchain& toolchain, const Words& files);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_DEPFILE_H_
