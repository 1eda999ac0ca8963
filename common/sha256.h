#ifndef KERNCACHE_COMMON_SHA256_H_
#define KERNCACHE_COMMON_SHA256_H_

#include <string>
#include <string_view>

namespace kerncache {

// Returns the digest as 32 bytes.
std::string Sha256(std::string_view bytes);

// Returns the digest as 64 hexadecimal digits.
std::string Sha256Hex(std::string_view bytes);

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_SHA256_H_
