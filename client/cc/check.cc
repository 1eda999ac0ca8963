// Checks a stored record against this process's files. See record.h.

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "client/cc/record.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

class Checker {
 public:
  Checker(Search* search, const Record* record)
      : search_(*search), record_(*record), copies_(record->files_size()) {}

  absl::StatusOr<std::vector<Location>> Check() {
    const std::optional<Visit> source = search_.Source();
    if (!source || copies_.empty() || !Bind(0, *source).empty()) {
      return absl::FailedPreconditionError("the source differs");
    }
    visits_.push_back(*source);
    for (const Record::Step& step : record_.steps()) {
      if (step.from() >= visits_.size() || step.visit() > visits_.size() ||
          step.file() >= copies_.size()) {
        return absl::DataLossError("its record is damaged");
      }
      if (const std::string_view change = Repeat(step); !change.empty()) {
        const std::string name = search_.NameOf(step.form(), step.name());
        return absl::FailedPreconditionError(fmt::format("header {} {}", Printable(name), change));
      }
    }
    std::vector<Location> locations;
    for (int file = 0; file < record_.files_size(); ++file) {
      for (auto& [id, path] : copies_[file]) locations.push_back({file, std::move(path)});
    }
    return locations;
  }

 private:
  using Copy = std::pair<FileId, std::string>;

  // Each of these returns what has changed, or "".

  std::string_view Repeat(const Record::Step& step) {
    const Visit& from = visits_[step.from()];
    std::optional<Visit> found = search_.Find(from, step.form(), step.name());
    if (step.outcome() == Record::Step::ABSENT) return found ? "has appeared" : "";
    if (!found) return "is not found";
    if (step.outcome() == Record::Step::PRESENT) return "";
    if (step.from() == 0 && search_.FindPrecompiled(from, step.form(), step.name())) {
      return "is precompiled";
    }
    if (step.visit() < visits_.size() && search_.IsSame(visits_[step.visit()], *found)) return "";

    if (const std::string_view change = Bind(step.file(), *found); !change.empty()) return change;
    if (step.visit() < visits_.size()) return "is another copy";
    if (found->in_system_directory != step.in_system_directory()) {
      return found->in_system_directory ? "is now a system header" : "is no longer a system header";
    }
    visits_.push_back(*std::move(found));
    return "";
  }

  std::string_view Bind(size_t index, const Visit& visit) {
    const Record::File& file = record_.files(static_cast<int>(index));
    const absl::StatusOr<std::string> digest = search_.DigestOf(visit, file.digest());
    if (!digest.ok()) return "cannot be read";
    if (*digest != file.digest()) return "differs";
    std::vector<Copy>& copies = copies_[index];
    if (std::ranges::count(copies, IdOf(visit.stat), &Copy::first) == 0) {
      copies.emplace_back(IdOf(visit.stat), visit.path);
    }
    if (file.once() == 0) return "";

    // The same copies must be one file, and no others.
    const std::string identity = search_.OnceIdentity(visit, *digest);
    const bool holds = identities_.try_emplace(file.once(), identity).first->second == identity &&
                       numbers_.try_emplace(identity, file.once()).first->second == file.once();
    return holds ? "" : "is another copy";
  }

  Search& search_;
  const Record& record_;
  std::vector<Visit> visits_;
  std::vector<std::vector<Copy>> copies_;  // By file.
  absl::flat_hash_map<uint32_t, std::string> identities_;
  absl::flat_hash_map<std::string, uint32_t> numbers_;
};

}  // namespace

absl::StatusOr<std::vector<Location>> CheckRecord(Search& search, const Record& record) {
  return Checker(&search, &record).Check();
}

}  // namespace kerncache::cc
