#include "server/store/live_records.h"

#include "common/status.h"
#include "server/store/encoding.h"

namespace kerncache::store {

absl::StatusOr<std::optional<LiveRecords>> LiveRecords::Open(const Disk& disk,
                                                             const std::filesystem::path& path) {
  if (std::error_code error; !std::filesystem::exists(path, error) && !error) return std::nullopt;
  KC_ASSIGN_OR_RETURN(const Disk::Content content, disk.Read(path));
  if (content.unreadable > 0) return std::nullopt;
  KC_ASSIGN_OR_RETURN(Disk::File file, disk.Open(path));
  return LiveRecords(std::move(file), content.bytes);
}

absl::StatusOr<LiveRecords> LiveRecords::Create(const Disk& disk, const std::filesystem::path& path,
                                                std::span<const uint64_t> checksums) {
  std::string bytes;
  for (const uint64_t checksum : checksums) bytes += EncodeNumber(checksum);
  KC_RETURN_IF_ERROR(disk.Replace(path, bytes));
  KC_ASSIGN_OR_RETURN(Disk::File file, disk.Open(path));
  return LiveRecords(std::move(file), bytes);
}

LiveRecords::LiveRecords(Disk::File file, std::string_view bytes) : file_(std::move(file)) {
  for (; bytes.size() >= kNumberSize; bytes.remove_prefix(kNumberSize)) {
    if (checksums_.emplace_back(DecodeNumber(bytes)) == 0) free_.push_back(checksums_.size() - 1);
  }
}

LiveRecords::Positions LiveRecords::positions() const {
  Positions positions;
  positions.reserve(in_use());
  for (Position position = 0; const uint64_t checksum : checksums_) {
    if (checksum != 0) positions.emplace(checksum, position);
    ++position;
  }
  return positions;
}

absl::StatusOr<LiveRecords::Position> LiveRecords::Add(uint64_t checksum) {
  if (free_.empty()) {
    free_.push_back(checksums_.size());
    checksums_.push_back(0);
  }
  const Position position = free_.back();
  KC_RETURN_IF_ERROR(Write(position, checksum));
  free_.pop_back();
  checksums_[position] = checksum;
  return position;
}

absl::Status LiveRecords::Remove(Position position) {
  checksums_[position] = 0;
  absl::Status status = Write(position, 0);
  (status.ok() ? free_ : pending_removals_).push_back(position);
  return status;
}

absl::Status LiveRecords::RetryRemovals() {
  absl::Status status;
  for (const Position position : std::exchange(pending_removals_, {}))
    status.Update(Remove(position));
  return status;
}

size_t LiveRecords::RemoveAllBut(const std::vector<bool>& has_record) {
  size_t removed = 0;
  for (Position position = 0; position < checksums_.size(); ++position) {
    if (has_record[position] || checksums_[position] == 0) continue;
    Remove(position).IgnoreError();
    ++removed;
  }
  return removed;
}

absl::Status LiveRecords::Write(Position position, uint64_t checksum) const {
  return file_.Write(uint64_t{position} * kNumberSize, EncodeNumber(checksum));
}

}  // namespace kerncache::store
