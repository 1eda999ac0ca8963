// Reads rows straight out of RocksDB's files. RocksDB's own readers stop at the first bad block,
// and need the file's index and the database's MANIFEST to be whole. These need neither.
//
// They know what this store writes: tables of format_version 5 with XXH3 checksums, plain or LZ4,
// and logs that are neither compressed nor recycled.

#ifndef KERNCACHE_SERVER_STORE_RAW_READER_H_
#define KERNCACHE_SERVER_STORE_RAW_READER_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace kerncache::store {

// A write. Its views last only for the call that it is passed to.
struct RawRow {
  std::string_view key;
  std::optional<std::string_view> value;  // None for a deletion.
  uint64_t sequence;                      // Higher for a later write to the same key.
};

using OnRow = absl::FunctionRef<void(const RawRow&)>;
using OnGap = absl::FunctionRef<void()>;

// Each passes on the rows of the sound blocks in the file's order, and says where rows are missing.
// A table is in order of keys, and a log in order of time.
void ReadRawTable(std::string_view file, OnRow on_row, OnGap on_gap);
void ReadRawLog(std::string_view file, OnRow on_row, OnGap on_gap);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_RAW_READER_H_
