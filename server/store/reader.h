#ifndef KERNCACHE_SERVER_STORE_READER_H_
#define KERNCACHE_SERVER_STORE_READER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/store/entry_index.h"
#include "server/store/record.pb.h"

namespace kerncache::store {

class Store;

using Bytes = std::shared_ptr<const std::string>;

// Reads one value, piece by piece. The value stays readable even if its entry is replaced or
// evicted meanwhile. Not thread-safe, and must not outlive its store.
//
// No byte is returned unchecked. Damage is DATA_LOSS, and drops every entry that shares it.
class Reader {
 public:
  // Without use_time and hits, which Describe adds.
  const v1::Entry& entry() const { return record_->entry(); }
  v1::Entry Describe() const;

  bool done() const { return next_ == record_->pieces_size(); }

  // What holding this reader may keep in memory.
  uint64_t memory() const;

  // Each returns the next piece, which is never empty and lies within one file.
  absl::StatusOr<Bytes> Next();
  absl::StatusOr<v1::Chunk> NextCompressed();

  // The value as it is stored, for copying it elsewhere.
  const Record& record() const { return *record_; }
  absl::StatusOr<std::string> EncodedChunk(const Piece& piece) const;

  // Checks the whole value on disk, without moving on.
  absl::Status Verify() const;

  // Like Verify, but leaves the value in memory as far as it fits, and trusts what is there.
  absl::Status Preload() const;

 private:
  friend class Store;

  Reader(Store* store, std::shared_ptr<const Record> record, EntryIndex::Found found)
      : store_(store),
        record_(std::move(record)),
        use_(found.use),
        hold_(std::move(found.chunks)) {}

  absl::StatusOr<Bytes> Load(const Piece& piece) const;

  Store* store_;
  std::shared_ptr<const Record> record_;
  Use use_;
  ChunkHold hold_;
  int next_ = 0;
};

// What a parsed record takes, given its size as a row.
uint64_t MemoryOf(const Record& record, size_t row_size);

// Fills in what a record leaves out.
void AddUse(Use use, v1::Entry& entry);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_READER_H_
