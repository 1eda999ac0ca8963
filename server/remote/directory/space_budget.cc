#include "server/remote/directory/space_budget.h"

#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/units.h"
#include "fmt/core.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

constexpr char kUsageDirectory[] = "usage/";
constexpr uint64_t kBlockSize = 4 * kKiB;
// Sites limit the number of files too, and a sweep holds them all in memory.
constexpr uint64_t kMaxFiles = 200'000;
constexpr size_t kMaxNotes = 1000;
// After this long, a lease or an unfinished file is one that a dead daemon has left.
constexpr absl::Duration kLeftoverAge = absl::Hours(1);

struct Note {
  std::string name;
  bool is_total;
  uint64_t bytes;
};

absl::StatusOr<std::vector<Note>> ReadNotes(const Directory& directory) {
  KC_ASSIGN_OR_RETURN(const std::vector<std::string> names, directory.Names(kUsageDirectory));
  std::vector<Note> notes;
  for (const std::string& name : names) {
    const std::vector<std::string> parts = absl::StrSplit(name, '-');
    uint64_t bytes = 0;
    if (parts.size() == 3 && (parts[0] == "total" || parts[0] == "added") &&
        absl::SimpleAtoi(parts[1], &bytes)) {
      notes.push_back({kUsageDirectory + name, parts[0] == "total", bytes});
    }
  }
  return notes;
}

absl::Status WriteNote(const Directory& directory, std::string_view type, uint64_t bytes) {
  return directory.Create(fmt::format("{}{}-{}-{}", kUsageDirectory, type, bytes, RandomName()), "")
      .status();
}

}  // namespace

SpaceBudget::SpaceBudget(uint64_t max_size)
    : max_size_(max_size), sweep_above_(max_size / 100 * (85 + std::random_device()() % 10)) {}

uint64_t SpaceBudget::Charge(uint64_t size) const {
  return std::max((size / kBlockSize + 1) * kBlockSize, max_size_ / kMaxFiles);
}

// It doubles, so that a job writes few notes. A sweep forgets what is unspent, so that stays small.
uint64_t SpaceBudget::Advance(uint64_t so_far) const { return std::min(so_far, max_size_ / 256); }

absl::StatusOr<uint64_t> SpaceBudget::NoteAddition(const Directory& directory,
                                                   uint64_t bytes) const {
  KC_RETURN_IF_ERROR(WriteNote(directory, "added", bytes));
  return Estimate(directory);
}

absl::StatusOr<uint64_t> SpaceBudget::Estimate(const Directory& directory) const {
  KC_ASSIGN_OR_RETURN(const std::vector<Note> notes, ReadNotes(directory));
  std::optional<uint64_t> total;
  uint64_t added = 0;
  for (const Note& note : notes) {
    const uint64_t bytes = std::min(note.bytes, 2 * max_size_);
    if (note.is_total) {
      total = std::max(total.value_or(0), bytes);
    } else {
      added += bytes;
    }
  }
  // A sweep also counts a directory that has no total yet, and clears away notes.
  const uint64_t least = !total || notes.size() > kMaxNotes ? sweep_above_ + 1 : 0;
  return std::max(total.value_or(0) + added, least);
}

absl::StatusOr<uint64_t> SpaceBudget::Sweep(const Directory& directory, absl::Time now,
                                            const TimedCalls::Heartbeat& beat) const {
  KC_ASSIGN_OR_RETURN(const std::vector<Note> notes, ReadNotes(directory));
  KC_ASSIGN_OR_RETURN(std::vector<Directory::File> files, directory.Walk(kFormatPrefix, beat));

  // Files that kerncache would not have named so are neither counted nor removed.
  std::vector<Directory::File> entries;
  std::vector<std::string> doomed;
  for (Directory::File& file : files) {
    const std::string_view object = std::string_view{file.name}.substr(
        0, file.name.find(Directory::kTemporaryMark, file.name.rfind('/')));
    const bool is_entry = IsEntryObject(object);
    if (!is_entry && !IsLeaseOrProbeObject(object)) continue;
    // A time far ahead comes from a wrong clock, and must not keep a file for ever.
    if (file.modified > now + kLeftoverAge) file.modified = now - kLeftoverAge / 2;
    if ((!is_entry || object != file.name) && now - file.modified > kLeftoverAge) {
      doomed.push_back(std::move(file.name));
    } else if (is_entry) {
      entries.push_back(std::move(file));
    }
  }

  std::ranges::sort(entries, std::greater(), &Directory::File::modified);
  std::set<std::string> in_use, emptied;
  uint64_t wanted = 0, total = 0;
  for (Directory::File& entry : entries) {
    std::string parent = entry.name.substr(0, entry.name.rfind('/'));
    wanted += Charge(entry.size) + (in_use.contains(parent) ? 0 : kBlockSize);
    if (wanted <= max_size_ / 4 * 3) {
      total = wanted;
      in_use.insert(std::move(parent));
    } else {
      if (!in_use.contains(parent)) emptied.insert(std::move(parent));
      doomed.push_back(std::move(entry.name));
    }
  }
  std::ranges::reverse(doomed);  // If the sweep is killed, the oldest are gone.
  std::atomic<size_t> kept = 0;
  ForEachInParallel(doomed.size(), [&](size_t i) {
    if (!directory.Remove(doomed[i]).ok()) ++kept;
    return beat();
  });
  for (const std::string& parent : emptied) {
    if (beat()) directory.RemoveIfEmpty(parent);
  }
  if (!beat()) return absl::CancelledError("the sweep is unfinished");
  if (kept > doomed.size() / 2 && wanted > max_size_) {
    return absl::FailedPreconditionError("it is over its budget, and its files cannot be removed");
  }

  KC_RETURN_IF_ERROR(WriteNote(directory, "total", total));
  ForEachInParallel(notes.size(), [&](size_t i) {
    directory.Remove(notes[i].name).IgnoreError();
    return beat();
  });
  return Estimate(directory);
}

}  // namespace kerncache::remote
