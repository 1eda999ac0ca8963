// The file that holds a run's details: zstd frames with checksums, each of one RunDetails.

#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_DETAILS_FILE_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_DETAILS_FILE_H_

#include <cstdint>
#include <filesystem>

#include "server/cache/activity/records.pb.h"

namespace kerncache::cache {

// Returns the file's new size. What cannot be written is lost.
uint64_t AppendDetails(const std::filesystem::path& path, const RunDetails& details);

// Damage costs the frame that has it and all later ones, and makes the details partial.
RunDetails ReadDetails(const std::filesystem::path& path);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_DETAILS_FILE_H_
