// The release of this build.

#ifndef KERNCACHE_COMMON_VERSION_H_
#define KERNCACHE_COMMON_VERSION_H_

#include <string>

namespace kerncache {

// "MAJOR.MINOR.PATCH", as client/python/kerncache/_version.py states it.
extern const char* const kVersion;

// Compares two versions by their numbers. A part that is no number counts as 0.
bool IsOlderVersion(const std::string& version, const std::string& than);

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_VERSION_H_
