// Checks a stored record against this process's files. See record.h.

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "client/cc/ownership.h"
#include "client/cc/record.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

using Match = Record::Match;

constexpr std::string_view kPinned = "is at another path, which the object holds";

absl::Status Change(std::string_view subject, std::string_view change) {
  return absl::FailedPreconditionError(fmt::format("{} {}", Printable(subject), change));
}

class Checker {
 public:
  Checker(Search* search, const Record* record)
      : search_(*search), record_(*record), copies_(record->files_size()) {}

  absl::StatusOr<std::vector<Location>> Check() {
    for (const Record::Variable& variable : record_.variables()) {
      if (DigestOfVariable(variable.name()) != variable.digest()) {
        return Change("variable " + variable.name(), "differs");
      }
    }
    if (const std::string_view change = CheckSource(); !change.empty()) {
      return Change("the source", change);
    }
    for (const Record::Lookup& lookup : record_.lookups()) {
      if (const std::string_view change = Repeat(lookup); !change.empty()) {
        return Change("header " + lookup.name(), change);
      }
    }
    if (!search_.unexamined().empty()) {
      return Change(BaseName(search_.unexamined()), "cannot be examined");
    }
    // From the last directory, #include_next looks nowhere, and so leaves nothing in the record.
    if (IsExhausted(record_.places_size(), places_.empty() ? -1 : places_.rbegin()->first) &&
        !IsExhausted(search_.toolchain().directories_size(),
                     places_.empty() ? -1 : places_.rbegin()->second)) {
      return Change("the search path", "is longer");
    }
    std::vector<Location> locations;
    for (int file = 0; file < record_.files_size(); ++file) {
      for (auto& [id, path] : copies_[file]) locations.push_back({file, std::move(path)});
    }
    return locations;
  }

 private:
  using Copy = std::pair<FileId, std::string>;

  static bool IsExhausted(int places, int last_used) { return last_used == places - 1; }

  // Each of these returns what has changed, or "".

  std::string_view CheckSource() {
    const Compile& compile = search_.compile();
    const std::optional<Stat>& stat = search_.CachedStat(compile.source);
    if (!stat || !Bind(0, {compile.source, *stat}).empty()) return "differs";
    if (!record_.pinned_source().empty() && record_.pinned_source() != compile.source) {
      return kPinned;
    }
    if (!record_.module().empty() && record_.module() != ModuleName(search_)) {
      return "or the output is at another path, and nvcc names their module apart";
    }
    return "";
  }

  std::string_view Repeat(const Record::Lookup& lookup) {
    std::string_view change;
    int count = 0;
    search_.ForEachMatch(lookup, [&](const Found& found) {
      if (count == lookup.matches_size()) {
        change = "has appeared";
        return false;
      }
      const Match& match = lookup.matches(count++);
      change = Compare(match, found);
      if (change.empty() && !lookup.has_anchor()) change = Align(match.place(), found.place);
      return change.empty() && !(lookup.stops() && count == lookup.matches_size());
    });
    return change.empty() && count < lookup.matches_size() ? "is not found" : change;
  }

  std::string_view Compare(const Match& match, const Found& found) {
    if (S_ISDIR(found.stat.st_mode) != (match.kind() == Match::DIRECTORY)) return "differs";
    if (match.kind() != Match::READ) return "";
    if (const std::string_view change = Bind(match.file(), found); !change.empty()) return change;
    return match.pinned_path().empty() || match.pinned_path() == found.path ? "" : kPinned;
  }

  // The directories in which anything is found must be the maker's, one for one and in order.
  std::string_view Align(uint32_t makers, uint32_t own) {
    const auto [pair, is_new] = places_.try_emplace(makers, own);
    if (!is_new) return std::cmp_equal(pair->second, own) ? "" : "is in another directory";
    if (std::cmp_greater_equal(makers, record_.places_size())) return "has a damaged record";
    const Record::Place& place = record_.places(pair->first);
    const bool is_system = search_.toolchain().directories(pair->second).system();
    if (is_system != place.system()) {
      return is_system ? "is now a system header" : "is no longer a system header";
    }
    const bool is_in_order =
        (pair == places_.begin() || std::prev(pair)->second < pair->second) &&
        (std::next(pair) == places_.end() || pair->second < std::next(pair)->second);
    const bool only_quoted = own < search_.toolchain().first_for_angled();
    return is_in_order && only_quoted == place.only_quoted() ? "" : "is in another directory";
  }

  std::string_view Bind(size_t index, const Found& found) {
    if (index >= copies_.size()) return "has a damaged record";
    std::vector<Copy>& copies = copies_[index];
    if (std::ranges::count(copies, IdOf(found.stat), &Copy::first) > 0) return "";
    const Record::File& file = record_.files(static_cast<int>(index));
    const absl::StatusOr<std::string> digest =
        search_.known_files().DigestOf(found.path, found.stat, file.digest());
    if (!digest.ok()) return "cannot be read";
    if (*digest != file.digest()) return "differs";
    copies.emplace_back(IdOf(found.stat), found.path);
    if (file.once() == 0) return "";

    // The same copies must be one file, and no others.
    const std::string identity = search_.OnceIdentity(found.stat, *digest);
    const bool holds = identities_.try_emplace(file.once(), identity).first->second == identity &&
                       numbers_.try_emplace(identity, file.once()).first->second == file.once();
    return holds ? "" : "is another copy";
  }

  Search& search_;
  const Record& record_;
  std::map<int, int> places_;              // This process's, by the maker's.
  std::vector<std::vector<Copy>> copies_;  // By file.
  absl::flat_hash_map<uint32_t, std::string> identities_;
  absl::flat_hash_map<std::string, uint32_t> numbers_;
};

}  // namespace

absl::StatusOr<std::vector<Location>> CheckRecord(Search& search, const Record& record) {
  return Checker(&search, &record).Check();
}

}  // namespace kerncache::cc
