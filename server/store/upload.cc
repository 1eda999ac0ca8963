#include "server/store/upload.h"

#include <algorithm>

#include "common/files.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/store/encoding.h"
#include "server/store/store.h"

namespace kerncache::store {
namespace {

// A small piece lives in its record, unless that already has many.
constexpr size_t kMaxInlineSize = 1024;
constexpr int kMaxInlinePieces = 64;

}  // namespace

Upload::Upload(Store* store, const v1::PutHeader& header, uint64_t size, std::string writer)
    : store_(store),
      max_variants_(header.max_variants()),
      lifetime_(header.has_lifetime() ? FromProto(header.lifetime()) : absl::InfiniteDuration()) {
  v1::Entry& entry = *record_.mutable_entry();
  *entry.mutable_key() = header.key();
  *entry.mutable_files() = header.files();
  *entry.mutable_fields() = header.fields();
  if (header.has_cost()) *entry.mutable_cost() = header.cost();
  entry.set_size(size);
  entry.set_writer(std::move(writer));
  entry.set_pinned(header.pinned());
}

absl::Status Upload::Append(std::string_view bytes) {
  const v1::Entry& entry = record_.entry();
  if (bytes.size() > entry.size() - received_) {
    return absl::InvalidArgumentError(
        fmt::format("the upload has more than the {} bytes that it declared", entry.size()));
  }
  received_ += bytes.size();
  while (!bytes.empty()) {
    while (left_in_file_ == 0) left_in_file_ = entry.files(next_file_++).size();
    const size_t piece_size = std::min(left_in_file_, kChunkSize);
    std::string_view piece = bytes.substr(0, piece_size - partial_piece_.size());
    bytes.remove_prefix(piece.size());
    if (piece.size() < piece_size) {
      partial_piece_.reserve(piece_size);
      piece = partial_piece_.append(piece);
    }
    if (piece.size() < piece_size) break;
    KC_RETURN_IF_ERROR(AddPiece(piece));
    left_in_file_ -= piece_size;
    partial_piece_.clear();
  }
  if (partial_piece_.empty()) partial_piece_.shrink_to_fit();
  return absl::OkStatus();
}

absl::Status Upload::AddPiece(std::string_view bytes) {
  Piece& piece = *record_.add_pieces();
  piece.set_size(bytes.size());
  if (bytes.size() <= kMaxInlineSize && record_.pieces_size() <= kMaxInlinePieces) {
    *piece.mutable_data() = bytes;
    return absl::OkStatus();
  }
  piece.set_sha256(Sha256(bytes));
  if (store_->chunks_.HoldEqual(space(), piece, hold_)) return absl::OkStatus();
  return store_->WriteChunk(space(), EncodeChunk(bytes), piece, hold_);
}

absl::StatusOr<v1::Entry> Upload::Commit() && {
  v1::Entry& entry = *record_.mutable_entry();
  if (received_ < entry.size()) {
    return absl::InvalidArgumentError(fmt::format(
        "the upload is truncated: it ended after {} of {} bytes", received_, entry.size()));
  }

  const std::string key = EncodeKey(entry.key());
  const absl::MutexLock lock(&store_->write_mu_);
  if (expected_checksum_ && *expected_checksum_ != store_->ChecksumOf(entry.key()).value_or(0)) {
    return absl::AbortedError("the entry has changed meanwhile");
  }
  if (max_variants_ > 0) {
    KC_ASSIGN_OR_RETURN(const std::optional<Reader> previous, store_->ReadLocked(key));
    if (previous) Inherit(*previous);
  }

  const absl::Time now = store_->options_.clock();
  if (store_->entries_.TotalsOf(key, now).pinned_bytes > 0) entry.set_pinned(true);
  *entry.mutable_create_time() = ToProto(now);
  if (lifetime_ != absl::InfiniteDuration())
    *entry.mutable_expire_time() = ToProto(now + lifetime_);
  for (const Piece& piece : record_.pieces()) {
    entry.set_stored_size(entry.stored_size() + piece.stored_size() + piece.data().size());
  }
  KC_RETURN_IF_ERROR(store_->Publish(key, record_, std::move(hold_)));
  AddUse({now}, entry);
  return std::move(entry);
}

void Upload::Inherit(const Reader& previous) {
  v1::Entry& entry = *record_.mutable_entry();
  auto piece = previous.record().pieces().begin();
  for (const v1::File& file : previous.entry().files()) {
    if (entry.files_size() >= static_cast<int>(max_variants_)) break;
    // The rules for files turn away a variant that was replaced, and one that no longer fits.
    *entry.add_files() = file;
    const bool kept = CheckFiles(entry.files()).ok();
    if (!kept) entry.mutable_files()->RemoveLast();

    for (uint64_t left = file.size(); left > 0; left -= piece->size(), ++piece) {
      if (!kept) continue;
      *record_.add_pieces() = *piece;
      entry.set_size(entry.size() + piece->size());
      if (piece->chunk_id() != 0) store_->chunks_.Hold(space(), *piece, hold_);
    }
  }
}

v1::PutHeader HeaderFor(const v1::Entry& entry, absl::Time now) {
  v1::PutHeader header;
  *header.mutable_key() = entry.key();
  *header.mutable_files() = entry.files();
  *header.mutable_fields() = entry.fields();
  if (entry.has_cost()) *header.mutable_cost() = entry.cost();
  if (entry.has_expire_time()) {
    *header.mutable_lifetime() = ToProto(FromProto(entry.expire_time()) - now);
  }
  header.set_pinned(entry.pinned());
  return header;
}

}  // namespace kerncache::store
