// The rules for a value's list of files. The daemon applies them to what it is sent, and clients
// to what they are about to write to disk.

#ifndef KERNCACHE_COMMON_FILES_H_
#define KERNCACHE_COMMON_FILES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "common/units.h"
#include "kerncache/v1/cache.pb.h"

namespace kerncache {

inline constexpr uint64_t kChunkSize = kMiB;
inline constexpr uint64_t kMaxValueSize = 4 * kGiB;

using FileList = google::protobuf::RepeatedPtrField<v1::File>;

// Returns the total size of `files`, or INVALID_ARGUMENT unless they are within the limits and can
// all be created inside one directory.
absl::StatusOr<uint64_t> CheckFiles(const FileList& files);

// Whether the value is plain bytes rather than a directory.
inline bool IsPlainBytes(const FileList& files) {
  return files.size() == 1 && files[0].path().empty();
}

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_FILES_H_
