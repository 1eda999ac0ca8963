// Comparing a stored object with a new one, for KERNCACHE_CHECK.

#ifndef KERNCACHE_CLIENT_CC_COMPARE_H_
#define KERNCACHE_CLIENT_CC_COMPARE_H_

#include <string>
#include <string_view>

namespace kerncache::cc {

// How much of two objects must be the same. The names of nvcc's temporary files never need be.
enum class Strictness {
  kAll,
  kAllButDebugData,
  kCode,
};

// Says where they first differ, or returns "".
std::string FindDifference(std::string_view stored, std::string_view fresh, Strictness strictness);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_COMPARE_H_
