#ifndef KERNCACHE_SERVER_STORE_UPLOAD_H_
#define KERNCACHE_SERVER_STORE_UPLOAD_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/store/chunk_index.h"
#include "server/store/reader.h"
#include "server/store/record.pb.h"

namespace kerncache::store {

// A value on its way in. It holds at most one chunk in memory. Nothing is visible before Commit,
// and an upload that is destroyed instead leaves only garbage. After an error, destroy it.
// Not thread-safe, and must not outlive its store.
class Upload {
 public:
  // Takes the next bytes of the declared files, cut anywhere.
  absl::Status Append(std::string_view bytes);

  uint64_t size() const { return record_.entry().size(); }
  uint64_t missing() const { return size() - received_; }
  bool holds_bytes() const { return !partial_piece_.empty(); }

  // Replaces the lifetime that the header gave.
  void set_lifetime(absl::Duration lifetime) { lifetime_ = lifetime; }

  // Makes Commit ABORTED unless the current entry has this checksum, where 0 stands for no entry.
  void ReplaceOnly(uint64_t checksum) { expected_checksum_ = checksum; }

  // Publishes the value, or fails if bytes are missing.
  absl::StatusOr<v1::Entry> Commit() &&;

 private:
  friend class Store;

  Upload(Store* store, const v1::PutHeader& header, uint64_t size, std::string writer);

  const std::string& space() const { return record_.entry().key().namespace_(); }
  absl::Status AddPiece(std::string_view bytes);

  // Keeps what a put does not replace: the pin, and other variants if the header asks for them.
  void Inherit(const Reader& previous);

  Store* store_;
  Record record_;
  ChunkHold hold_;
  uint32_t max_variants_;
  absl::Duration lifetime_;
  std::optional<uint64_t> expected_checksum_;

  uint64_t received_ = 0;
  int next_file_ = 0;
  uint64_t left_in_file_ = 0;  // Counts `partial_piece_` as still to come.
  std::string partial_piece_;
};

// The header that stores a copy of `entry`, with what is left of its lifetime at `now`.
v1::PutHeader HeaderFor(const v1::Entry& entry, absl::Time now);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_UPLOAD_H_
