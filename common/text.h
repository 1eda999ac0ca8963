// Showing names that callers chose.

#ifndef KERNCACHE_COMMON_TEXT_H_
#define KERNCACHE_COMMON_TEXT_H_

#include <string>
#include <string_view>

namespace kerncache {

// Returns `text` with control characters and broken UTF-8 escaped, so that it is safe on a
// terminal and stays on one line of a log.
std::string Printable(std::string_view text);

// Returns the start of `text`, printable and in quotes, for an error message.
std::string Quote(std::string_view text);

// Whether `text` looks like a hash, which tells a reader nothing: 10 or more digits and lower-case
// letters, some of them digits.
bool IsDigest(std::string_view text);

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_TEXT_H_
