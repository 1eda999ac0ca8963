// How keys, records and chunks are written in the database.

#ifndef KERNCACHE_SERVER_STORE_ENCODING_H_
#define KERNCACHE_SERVER_STORE_ENCODING_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kerncache/v1/cache.pb.h"
#include "server/store/record.pb.h"

namespace kerncache::store {

// row key = namespace NUL kind NUL name NUL config-hash NUL [rank as 8 hexadecimal digits]
//
// All ranks and configurations of one name are neighbours, which is what explains a miss.
std::string EncodeKey(const v1::Key& key);
v1::Key DecodeKey(std::string_view row_key);
std::string_view NamespaceOf(std::string_view row_key);

// Returns what the row keys of a namespace start with. `name_prefix` counts only with a `kind`.
std::string KeyPrefix(std::string_view space, std::string_view kind, std::string_view name_prefix);

// row = checksum record
//
// The checksum is 8 bytes, most significant first: XXH3-64 of the record, seeded with that of the
// row key. Both functions fill in the entry's key and checksum. A bad row is DATA_LOSS.
std::string EncodeRecord(std::string_view row_key, Record& record);
absl::StatusOr<Record> DecodeRecord(std::string_view row_key, std::string_view row);

// DecodeRecord for those who read every row: `record` may be on an arena, and gets no key.
absl::Status ParseRecord(std::string_view row_key, std::string_view row, Record& record);

// Checks a row without parsing it.
bool IsSoundRecord(std::string_view row_key, std::string_view row);

struct Use {
  absl::Time time;
  uint64_t hits = 0;
};

// use = microseconds-since-1970 hits, both as numbers
std::string EncodeUse(Use use);
Use DecodeUse(std::string_view row);

// chunk = codec data
//
// The codec is one byte, a v1::Chunk::Codec. Bytes that are not those of `piece` are DATA_LOSS.
std::string EncodeChunk(std::string_view bytes);
absl::StatusOr<std::string> DecodeChunk(const Piece& piece, std::string_view chunk);

// Returns an encoded chunk in the form in which it travels.
v1::Chunk ChunkMessage(std::string_view chunk);

// 8 bytes, most significant first, so that numbers sort in order.
inline constexpr size_t kNumberSize = 8;
std::string EncodeNumber(uint64_t number);
uint64_t DecodeNumber(std::string_view bytes);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_ENCODING_H_
