// Sizes and durations as people type and read them.

#ifndef KERNCACHE_COMMON_UNITS_H_
#define KERNCACHE_COMMON_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace kerncache {

inline constexpr uint64_t kKiB = 1 << 10;
inline constexpr uint64_t kMiB = 1 << 20;
inline constexpr uint64_t kGiB = 1 << 30;

// Reads "4096", "50G", "50 GiB" or "1.5tb". K, M, G and T are powers of 1,024 in every spelling.
absl::StatusOr<uint64_t> ParseSize(std::string_view text);

// Reads "90s", "7d", "2 weeks" or "1h 30m". Every number but a lone 0 needs a unit.
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// Returns "12,000".
std::string FormatNumber(uint64_t number);

// Returns "1 entry" or "12,000 entries".
std::string FormatCount(uint64_t count, std::string_view one, std::string_view many);

// Returns "512 B" or "1.5 GiB".
std::string FormatSize(uint64_t bytes);

// Returns "250 ms", "4.2 s" or "3.0 d".
std::string FormatDuration(absl::Duration duration);

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_UNITS_H_
