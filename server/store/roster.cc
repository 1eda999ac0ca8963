#include "server/store/roster.h"

#include "common/status.h"
#include "server/store/encoding.h"

namespace kerncache::store {

absl::StatusOr<std::optional<Roster>> Roster::Open(const Disk& disk,
                                                   const std::filesystem::path& path) {
  if (std::error_code error; !std::filesystem::exists(path, error) && !error) return std::nullopt;
  KC_ASSIGN_OR_RETURN(const Disk::Content content, disk.Read(path));
  if (content.unreadable > 0) return std::nullopt;
  KC_ASSIGN_OR_RETURN(Disk::File file, disk.Open(path));
  return Roster(std::move(file), content.bytes);
}

absl::StatusOr<Roster> Roster::Create(const Disk& disk, const std::filesystem::path& path,
                                      std::span<const uint64_t> checksums) {
  std::string bytes;
  for (const uint64_t checksum : checksums) bytes += EncodeNumber(checksum);
  KC_RETURN_IF_ERROR(disk.Replace(path, bytes));
  KC_ASSIGN_OR_RETURN(Disk::File file, disk.Open(path));
  return Roster(std::move(file), bytes);
}

Roster::Roster(Disk::File file, std::string_view bytes) : file_(std::move(file)) {
  for (; bytes.size() >= kNumberSize; bytes.remove_prefix(kNumberSize)) {
    if (checksums_.emplace_back(DecodeNumber(bytes)) == 0) free_.push_back(checksums_.size() - 1);
  }
}

Roster::Places Roster::places() const {
  Places places;
  places.reserve(in_use());
  for (Place place = 0; const uint64_t checksum : checksums_) {
    if (checksum != 0) places.emplace(checksum, place);
    ++place;
  }
  return places;
}

absl::StatusOr<Roster::Place> Roster::Add(uint64_t checksum) {
  if (free_.empty()) {
    free_.push_back(checksums_.size());
    checksums_.push_back(0);
  }
  const Place place = free_.back();
  KC_RETURN_IF_ERROR(Write(place, checksum));
  free_.pop_back();
  checksums_[place] = checksum;
  return place;
}

absl::Status Roster::Strike(Place place) {
  checksums_[place] = 0;
  absl::Status status = Write(place, 0);
  (status.ok() ? free_ : unstruck_).push_back(place);
  return status;
}

absl::Status Roster::RetryStrikes() {
  absl::Status status;
  for (const Place place : std::exchange(unstruck_, {})) status.Update(Strike(place));
  return status;
}

size_t Roster::StrikeAllBut(const std::vector<bool>& claimed) {
  size_t struck = 0;
  for (Place place = 0; place < checksums_.size(); ++place) {
    if (claimed[place] || checksums_[place] == 0) continue;
    Strike(place).IgnoreError();
    ++struck;
  }
  return struck;
}

absl::Status Roster::Write(Place place, uint64_t checksum) const {
  return file_.Write(uint64_t{place} * kNumberSize, EncodeNumber(checksum));
}

}  // namespace kerncache::store
