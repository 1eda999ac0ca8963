// `kerncache cc`: one compile, through the cache. See docs/compilers.md.

#ifndef KERNCACHE_CLIENT_CC_WRAPPER_H_
#define KERNCACHE_CLIENT_CC_WRAPPER_H_

#include <optional>
#include <string>
#include <vector>

#include "kerncache/client_options.h"

namespace kerncache::cc {

// Has the effect of `command`, and returns how that ended, as waitpid would. Or does nothing and
// returns nothing, and then the caller should run the command as it is. Call it once, last.
std::optional<int> CompileThroughCache(const std::vector<std::string>& command,
                                       const ClientOptions& options);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_WRAPPER_H_
