// Where a Redis key lives among the entries.

#ifndef KERNCACHE_SERVER_RESP_KEYS_H_
#define KERNCACHE_SERVER_RESP_KEYS_H_

#include <string>
#include <string_view>

#include "kerncache/v1/cache.pb.h"

namespace kerncache::resp {

inline constexpr char kConfigHash[] = "redis";

// The kind follows from the prefixes that PyTorch and Triton use. The name is the key, with '%' and
// every byte outside printable ASCII written as %XX; the empty key is a lone '%'. A database other
// than 0 takes the place of the rank.
v1::Key ToKey(const std::string& space, uint32_t database, std::string_view redis_key);

std::string ToRedisKey(const v1::Key& key);

// Matches a pattern of SCAN.
bool MatchesGlob(std::string_view pattern, std::string_view redis_key);

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_KEYS_H_
