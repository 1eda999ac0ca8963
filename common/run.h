// How a call says which job it belongs to.

#ifndef KERNCACHE_COMMON_RUN_H_
#define KERNCACHE_COMMON_RUN_H_

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"

namespace kerncache {

// The gRPC metadata that holds a v1::RunIdentity.
inline constexpr char kRunMetadata[] = "kerncache-run-bin";

inline constexpr size_t kMaxRunIdSize = 64;
inline constexpr size_t kMaxLabelSize = 128;
inline constexpr size_t kMaxPlaceSize = 256;
inline constexpr int kMaxLabelsPerEntry = 64;

absl::Status CheckLabel(std::string_view label);

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_RUN_H_
