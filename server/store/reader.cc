#include "server/store/reader.h"

#include "common/status.h"
#include "common/time.h"
#include "server/store/encoding.h"
#include "server/store/store.h"

namespace kerncache::store {

v1::Entry Reader::Describe() const {
  v1::Entry described = entry();
  AddUse(use_, described);
  return described;
}

uint64_t Reader::memory() const { return MemoryOf(*record_, record_->ByteSizeLong()); }

absl::StatusOr<Bytes> Reader::Next() { return Load(record_->pieces(next_++)); }

absl::StatusOr<v1::Chunk> Reader::NextCompressed() {
  const Piece& piece = record_->pieces(next_++);
  if (piece.chunk_id() != 0 && piece.stored_size() < piece.size()) {
    KC_ASSIGN_OR_RETURN(const std::string chunk, EncodedChunk(piece));
    return ChunkMessage(chunk);
  }
  KC_ASSIGN_OR_RETURN(const Bytes bytes, Load(piece));
  v1::Chunk chunk;
  chunk.set_data(*bytes);
  return chunk;
}

absl::StatusOr<std::string> Reader::EncodedChunk(const Piece& piece) const {
  KC_ASSIGN_OR_RETURN(Store::ChunkOnDisk chunk, store_->ReadChunk(piece));
  return std::move(chunk.encoded);
}

absl::Status Reader::Verify() const {
  for (const Piece& piece : record_->pieces()) {
    if (piece.chunk_id() != 0) KC_RETURN_IF_ERROR(store_->ReadChunk(piece).status());
  }
  return absl::OkStatus();
}

absl::Status Reader::Preload() const {
  for (const Piece& piece : record_->pieces()) KC_RETURN_IF_ERROR(Load(piece).status());
  return absl::OkStatus();
}

absl::StatusOr<Bytes> Reader::Load(const Piece& piece) const {
  if (piece.chunk_id() == 0) return Bytes(record_, &piece.data());
  if (Bytes hot = store_->hot_chunks_.Find(piece.chunk_id())) return hot;
  KC_ASSIGN_OR_RETURN(Store::ChunkOnDisk chunk, store_->ReadChunk(piece));
  auto bytes = std::make_shared<const std::string>(std::move(chunk.bytes));
  constexpr uint64_t kBookkeeping = 160;
  store_->hot_chunks_.Insert(piece.chunk_id(), bytes, bytes->size() + kBookkeeping);
  return bytes;
}

uint64_t MemoryOf(const Record& record, size_t row_size) {
  const size_t parts =
      record.pieces_size() + record.entry().files_size() + record.entry().fields_size();
  return row_size + 160 * (5 + parts);
}

void AddUse(Use use, v1::Entry& entry) {
  *entry.mutable_use_time() = ToProto(use.time);
  entry.set_hits(use.hits);
}

}  // namespace kerncache::store
