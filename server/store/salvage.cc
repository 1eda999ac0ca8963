#include "server/store/salvage.h"

#include <algorithm>
#include <map>

#include "absl/hash/hash.h"
#include "common/status.h"
#include "server/store/encoding.h"
#include "server/store/raw_reader.h"

namespace kerncache::store {
namespace {

namespace fs = std::filesystem;

// What a file says of its column family may be lost, so a row's table is told by its form.
bool IsChunkKey(std::string_view key) { return key.size() == kNumberSize && key.front() == '\0'; }

Table TableOf(std::string_view key, std::string_view value) {
  if (IsChunkKey(key)) return Table::kChunks;
  if (value.size() < kNumberSize) return Table::kUnsent;
  return value.size() == 2 * kNumberSize ? Table::kUses : Table::kEntries;
}

// The files that hold rows, oldest first, and the segments that need not be read.
struct Inventory {
  std::vector<fs::path> to_read;
  std::vector<Database::SegmentFile> to_link;  // In order of their ids.
};

absl::StatusOr<Inventory> TakeInventory(const Database::Options& from,
                                        const std::vector<Segment>& suspects) {
  std::map<std::pair<bool, uint64_t>, fs::path> files;  // Tables before logs, then by number.
  std::error_code error;
  for (const fs::path& file : fs::directory_iterator(from.path, error)) {
    if (!Database::HoldsRows(file)) continue;
    files[{file.extension() == ".log", std::strtoull(file.stem().c_str(), nullptr, 10)}] = file;
  }
  if (error) return absl::InternalError(from.path.string() + ": " + error.message());

  Inventory inventory;
  for (const auto& [order, file] : files) {
    absl::StatusOr<std::optional<Segment>> segment = std::nullopt;
    if (file.extension() == ".sst") segment = Database::InspectSegment(from.disk, file, suspects);
    if (!absl::IsDataLoss(segment.status())) KC_RETURN_IF_ERROR(segment.status());
    // A crash can leave both a segment and its rewritten form.
    auto overlaps = [&](const auto& linked) { return linked.segment.Overlaps(**segment); };
    if (segment.ok() && *segment && std::ranges::none_of(inventory.to_link, overlaps)) {
      inventory.to_link.push_back({file, **segment});
    } else {
      inventory.to_read.push_back(file);
    }
  }
  std::ranges::sort(inventory.to_link, {}, [](auto& linked) { return linked.segment.first_id; });
  return inventory;
}

// Calls `after_file` with each file that has been read.
absl::Status ReadRawFiles(const Disk& disk, const std::vector<fs::path>& files, OnRow on_row,
                          OnGap on_gap,
                          absl::FunctionRef<absl::Status(const fs::path&)> after_file) {
  uint64_t size = 0, unreadable = 0;
  for (const fs::path& file : files) {
    KC_ASSIGN_OR_RETURN(const Disk::Content content, disk.Read(file));
    size += content.bytes.size();
    unreadable += content.unreadable;
    (file.extension() == ".log" ? ReadRawLog : ReadRawTable)(content.bytes, on_row, on_gap);
    KC_RETURN_IF_ERROR(after_file(file));
  }
  // So many errors mean a failing device and not bad sectors. It may recover with all of its data,
  // so nothing is dropped.
  if (unreadable > size / 2) return absl::InternalError("most of the database cannot be read");
  return absl::OkStatus();
}

// Sorts raw rows into a new database.
class RowImporter {
 public:
  RowImporter(Database* to, const LiveRecords::Positions* wanted, Salvaged* salvaged)
      : to_(*to), wanted_(*wanted), salvaged_(*salvaged) {}

  void Take(const RawRow& row) {
    if (!row.value) {
      uint64_t& deleted = deletions_[absl::HashOf(row.key)];
      deleted = std::max(deleted, row.sequence);
      return;
    }
    const Table table = TableOf(row.key, *row.value);
    if (table == Table::kUnsent) {
      auto& mark = marks_[std::string(row.key)];
      if (row.sequence >= mark.first) mark = {row.sequence, std::string(*row.value)};
      return;
    }
    if (table == Table::kChunks) {
      const bool may_be_there = Covers(salvaged_.linked, DecodeNumber(row.key));
      if (may_be_there && to_.Get(table, row.key).value_or(std::nullopt)) return;
      has_chunks_ = true;
    } else if (table == Table::kEntries) {
      const auto listed = wanted_.find(DecodeNumber(*row.value));
      if (listed == wanted_.end() || !IsSoundRecord(row.key, *row.value)) return;
      salvaged_.found.push_back(listed->second);
    }
    status_.Update(to_.Fill(table, row.key, *row.value));
  }

  // One new segment with the chunks of two files would overlap all those between them.
  absl::Status EndFile() {
    if (std::exchange(has_chunks_, false)) status_.Update(to_.Flush(Table::kChunks));
    return status_;
  }

  absl::Status End() {
    for (const auto& [key, mark] : marks_) {
      const auto deleted = deletions_.find(absl::HashOf(std::string_view{key}));
      if (deleted != deletions_.end() && deleted->second > mark.first) continue;
      KC_RETURN_IF_ERROR(to_.Fill(Table::kUnsent, key, mark.second));
    }
    for (const Table table : kRowTables) KC_RETURN_IF_ERROR(to_.Flush(table));
    return absl::OkStatus();
  }

 private:
  Database& to_;
  const LiveRecords::Positions& wanted_;
  Salvaged& salvaged_;
  absl::Status status_;
  bool has_chunks_ = false;
  // LiveRecords does not cover the table of unsent keys, so there the latest write counts.
  std::map<std::string, std::pair<uint64_t, std::string>> marks_;
  absl::flat_hash_map<size_t, uint64_t> deletions_;  // By the key's hash.
};

// Writes that are lost: to keys in a range, and no later than some point.
struct Gap {
  size_t file;
  std::string after;
  std::optional<std::string> before;
  uint64_t sequence = UINT64_MAX;
};

struct LatestWrite {
  uint64_t sequence = 0;
  uint64_t checksum = 0;  // 0 for a deletion.
  size_t file = 0;
};

}  // namespace

absl::StatusOr<Salvaged> Salvage(const Database::Options& from, const fs::path& to,
                                 const LiveRecords::Positions& wanted,
                                 const std::vector<Segment>& suspects) {
  KC_ASSIGN_OR_RETURN(const Inventory inventory, TakeInventory(from, suspects));
  std::error_code error;
  fs::remove_all(to, error);
  if (!fs::create_directory(to, from.path, error)) {
    return absl::InternalError(to.string() + ": " + error.message());
  }
  Database::Options options = from;
  options.path = to;
  Database database(options);
  KC_RETURN_IF_ERROR(database.Create(inventory.to_link));

  Salvaged salvaged;
  for (const auto& linked : inventory.to_link) salvaged.linked.push_back(linked.segment);
  RowImporter importer(&database, &wanted, &salvaged);
  KC_RETURN_IF_ERROR(ReadRawFiles(
      from.disk, inventory.to_read, [&](const RawRow& row) { importer.Take(row); }, [] {},
      [&](const fs::path&) { return importer.EndFile(); }));
  KC_RETURN_IF_ERROR(importer.End());
  return salvaged;
}

absl::StatusOr<InferredRecords> InferLiveRecords(const Database::Options& from) {
  KC_ASSIGN_OR_RETURN(const Inventory inventory, TakeInventory(from, {}));
  std::map<std::string, LatestWrite, std::less<>> writes;
  std::vector<Gap> gaps;
  size_t file = 0, first_gap = 0;  // The file that is being read, and its part of `gaps`.
  std::string last_key;
  std::optional<uint64_t> last_sequence;  // The highest in that file.

  auto on_row = [&](const RawRow& row) {
    if (gaps.size() > first_gap && !gaps.back().before) {
      gaps.back().before = row.key;
      gaps.back().sequence = row.sequence;
    }
    last_key = row.key;
    last_sequence = std::max(last_sequence.value_or(0), row.sequence);
    if (IsChunkKey(row.key) || (row.value && TableOf(row.key, *row.value) != Table::kEntries))
      return;
    // A deletion in any table is taken for the entry's, which errs on the side of a miss.
    LatestWrite& latest = writes[std::string(row.key)];
    if (row.sequence < latest.sequence) return;
    latest = {row.sequence, row.value ? DecodeNumber(*row.value) : 0, file};
  };
  auto on_gap = [&] {
    if (gaps.size() == first_gap || gaps.back().before) gaps.push_back({file, last_key});
  };
  auto after_file = [&](const fs::path& path) {
    if (path.extension() == ".log") {
      // Any key may have been written in the gap, even one that came earlier in this log.
      for (Gap& gap : std::span(gaps).subspan(first_gap)) gap = {SIZE_MAX, "", {}, gap.sequence};
    } else if (IsChunkKey(last_key)) {
      gaps.resize(first_gap);
    } else {
      for (Gap& gap : std::span(gaps).subspan(first_gap)) {
        gap.sequence = last_sequence ? *last_sequence + 1 : UINT64_MAX;
      }
    }
    ++file;
    first_gap = gaps.size();
    last_key.clear();
    last_sequence.reset();
    return absl::OkStatus();
  };
  KC_RETURN_IF_ERROR(ReadRawFiles(from.disk, inventory.to_read, on_row, on_gap, after_file));

  InferredRecords inferred{.gaps = gaps.size()};
  for (const auto& write : writes) {
    const LatestWrite& latest = write.second;
    auto hides_a_later_write = [&](const Gap& gap) {
      return gap.file != latest.file && latest.sequence < gap.sequence && gap.after < write.first &&
             (!gap.before || write.first < *gap.before);
    };
    if (latest.checksum == 0) continue;
    if (std::ranges::any_of(gaps, hides_a_later_write)) {
      ++inferred.doubtful;
    } else {
      inferred.current.push_back(latest.checksum);
    }
  }
  return inferred;
}

}  // namespace kerncache::store
