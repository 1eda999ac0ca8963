#include "server/store/chunk_index.h"

#include <algorithm>

#include "common/status.h"
#include "server/store/encoding.h"

namespace kerncache::store {

ChunkHold::ChunkHold(const ChunkHold& other) : index_(other.index_), ids_(other.ids_) {
  if (index_ != nullptr) index_->Retain(*this);
}

ChunkHold::ChunkHold(ChunkHold&& other) noexcept
    : index_(std::exchange(other.index_, nullptr)), ids_(std::move(other.ids_)) {}

ChunkHold& ChunkHold::operator=(ChunkHold other) noexcept {
  std::swap(index_, other.index_);
  ids_.swap(other.ids_);
  return *this;
}

ChunkHold::~ChunkHold() {
  if (index_ != nullptr) index_->Release(*this);
}

bool ChunkHold::HoldsAnyOf(const std::vector<uint64_t>& ids) const {
  return std::ranges::any_of(ids_,
                             [&](uint64_t id) { return std::ranges::binary_search(ids, id); });
}

void ChunkIndex::SkipTo(uint64_t id) {
  const absl::MutexLock lock(&mu_);
  next_id_ = std::max(next_id_, id);
}

uint64_t ChunkIndex::next_id() const {
  const absl::MutexLock lock(&mu_);
  return next_id_;
}

void ChunkIndex::Hold(std::string_view space, const Piece& piece, ChunkHold& hold) {
  const uint64_t id = piece.chunk_id();
  const absl::MutexLock lock(&mu_);
  const auto [found, is_new] = chunks_.try_emplace(id);
  Chunk& chunk = found->second;
  if (is_new) {
    chunk = {.space = &spaces_[AbslView(space)], .stored_size = piece.stored_size()};
    piece.sha256().copy(chunk.digest.data(), chunk.digest.size());
    chunk.space->totals.bytes += chunk.stored_size + kOverhead;
    ++chunk.space->totals.chunks;
    chunk.space->id_by_digest_start[DecodeNumber(piece.sha256())] = id;
    next_id_ = std::max(next_id_, id + 1);
  }
  AddTo(hold, id, chunk);
}

bool ChunkIndex::HoldEqual(std::string_view space, Piece& piece, ChunkHold& hold) {
  const absl::MutexLock lock(&mu_);
  const auto& ids = spaces_[AbslView(space)].id_by_digest_start;
  const auto id = ids.find(DecodeNumber(piece.sha256()));
  if (id == ids.end()) return false;
  Chunk& chunk = chunks_.at(id->second);
  if (!std::ranges::equal(chunk.digest, piece.sha256())) return false;
  piece.set_chunk_id(id->second);
  piece.set_stored_size(chunk.stored_size);
  AddTo(hold, id->second, chunk);
  return true;
}

void ChunkIndex::StopSharing(uint64_t id) {
  const absl::MutexLock lock(&mu_);
  if (const auto found = chunks_.find(id); found != chunks_.end()) Unlist(id, found->second);
}

bool ChunkIndex::IsLive(uint64_t id) const {
  const absl::MutexLock lock(&mu_);
  return id >= next_id_ || chunks_.contains(id);
}

uint64_t ChunkIndex::LiveBytes(uint64_t first_id, uint64_t last_id) const {
  const absl::MutexLock lock(&mu_);
  uint64_t bytes = last_id >= next_id_ ? kOverhead : 0;
  for (auto it = chunks_.lower_bound(first_id); it != chunks_.end() && it->first <= last_id; ++it) {
    bytes += it->second.stored_size + kOverhead;
  }
  return bytes;
}

std::vector<uint64_t> ChunkIndex::LiveIds(absl::FunctionRef<bool(uint64_t)> wanted) const {
  const absl::MutexLock lock(&mu_);
  std::vector<uint64_t> ids;
  for (const auto& [id, chunk] : chunks_) {
    if (wanted(id)) ids.push_back(id);
  }
  return ids;
}

std::vector<std::pair<std::string, ChunkIndex::Totals>> ChunkIndex::totals() const {
  const absl::MutexLock lock(&mu_);
  std::vector<std::pair<std::string, Totals>> totals;
  for (const auto& [name, space] : spaces_) totals.emplace_back(name, space.totals);
  return totals;
}

void ChunkIndex::Retain(const ChunkHold& hold) {
  const absl::MutexLock lock(&mu_);
  for (const uint64_t id : hold.ids_) ++chunks_.at(id).holds;
}

void ChunkIndex::Release(const ChunkHold& hold) {
  const absl::MutexLock lock(&mu_);
  for (const uint64_t id : hold.ids_) {
    const auto found = chunks_.find(id);
    Chunk& chunk = found->second;
    if (--chunk.holds > 0) continue;
    chunk.space->totals.bytes -= chunk.stored_size + kOverhead;
    --chunk.space->totals.chunks;
    Unlist(id, chunk);
    chunks_.erase(found);
  }
}

void ChunkIndex::Unlist(uint64_t id, const Chunk& chunk) {
  auto& ids = chunk.space->id_by_digest_start;
  const auto listed = ids.find(DecodeNumber({chunk.digest.data(), chunk.digest.size()}));
  if (listed != ids.end() && listed->second == id) ids.erase(listed);
}

void ChunkIndex::AddTo(ChunkHold& hold, uint64_t id, Chunk& chunk) {
  ++chunk.holds;
  hold.index_ = this;
  hold.ids_.push_back(id);
}

}  // namespace kerncache::store
