// A hit without gRPC, whose libraries take longer to load than all else in a hit.

#ifndef KERNCACHE_CLIENT_CC_QUICK_HIT_H_
#define KERNCACHE_CLIENT_CC_QUICK_HIT_H_

#include <string>
#include <vector>

namespace kerncache::cc {

// Has the effect of `command` if this node has its object, and the compiler is known. Otherwise
// returns false, with nothing printed or counted, and the caller goes on to CompileThroughCache.
bool TryQuickHit(const std::vector<std::string>& command);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_QUICK_HIT_H_
