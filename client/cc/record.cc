// Makes the record of a compile that has just run. See record.h.

#include "client/cc/record.h"

#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "client/cc/directives.h"
#include "client/cc/scanner.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

using Step = Record::Step;

absl::Status Unshareable(std::string_view path, std::string_view reason) {
  return absl::UnimplementedError(fmt::format("{} {}", Printable(BaseName(path)), reason));
}

// All definitions of each macro, whichever of them took effect.
class Macros {
 public:
  // `definitions` is as in Directives, and must outlive this.
  void Add(std::string_view definitions) {
    for (const absl::string_view line : absl::StrSplit(AbslView(definitions), '\n')) {
      const std::string_view name = LeadingName(StdView(line));
      bodies_[name].push_back(StdView(line).substr(name.size()));
      for (const absl::string_view word : absl::StrSplit(line, absl::ByAnyChar(" \t\"<>(),/"))) {
        if (word.find('.') != word.npos) dotted_words_.insert(StdView(word));
      }
    }
  }

  // What `operand` can expand to in one step. A call, or a builtin, stays as it is.
  std::vector<Operand> Expand(const Operand& operand) const {
    const std::string_view name = LeadingName(operand.name);
    const auto found = bodies_.find(name);
    if (found == bodies_.end()) {
      return name.ends_with("__") ? std::vector{operand} : std::vector<Operand>();
    }
    std::vector<Operand> results;
    for (const std::string_view body : found->second) results.push_back(ParseOperand(body));
    return results;
  }

  bool MayName(std::string_view file_name) const {
    return file_name.find('.') == file_name.npos || dotted_words_.contains(file_name);
  }

 private:
  absl::flat_hash_map<std::string_view, std::vector<std::string_view>> bodies_;
  absl::flat_hash_set<std::string_view> dotted_words_;
};

class Recorder {
 public:
  Recorder(Search* search, Scanner* scanner, const Search* before, absl::Time started)
      : search_(*search), scanner_(*scanner), before_(*before), started_(started) {}

  absl::StatusOr<Dependencies> Make(const Words& read) {
    const Compile& compile = search_.compile();
    KC_RETURN_IF_ERROR(AddFile(compile.source));
    for (const std::string& path : read) KC_RETURN_IF_ERROR(AddFile(path));
    const std::optional<Visit> source = search_.Source();
    if (!source) return Unshareable(compile.source, "is gone");
    AddVisit(*source, 0);

    KC_RETURN_IF_ERROR(FollowCommandLine());
    KC_RETURN_IF_ERROR(FollowNewVisits());
    while (!computed_.empty()) {
      const auto [from, operand] = computed_.front();
      computed_.pop_front();
      KC_RETURN_IF_ERROR(FollowComputed(from, operand));
      KC_RETURN_IF_ERROR(FollowNewVisits());
    }
    for (const File& file : files_) {
      if (file.visits.empty())
        return Unshareable(file.path, "was read for no reason that is known");
    }
    return Finish();
  }

 private:
  struct File {
    std::string path;
    Stat stat;
    std::string digest;
    Directives directives;
    std::vector<uint32_t> visits;
    bool is_named_plainly = false;
  };

  struct Node {
    Visit visit;
    uint32_t file;
    std::vector<uint32_t> children;
  };

  absl::Status AddFile(const std::string& path) {
    const std::optional<Stat> stat = StatOf(path);
    if (!stat) return Unshareable(path, "is gone");
    if (by_id_.contains(IdOf(*stat))) return absl::OkStatus();
    KC_ASSIGN_OR_RETURN(Scanner::Scan scan, scanner_.Take(path));
    KC_RETURN_IF_ERROR(CheckUnchanged(path, StatOf(path)));
    File file{path, *stat, std::move(scan.digest), std::move(scan.directives)};
    search_.known_files().Add(path, file.stat, file.digest);
    if (!file.directives.uncacheable_use.empty()) {
      return Unshareable(path, fmt::format("uses {}", file.directives.uncacheable_use));
    }
    if (file.directives.has_pragma_once) {
      marks_of_once_.emplace(stat->st_size, stat->st_mtime);
      digests_of_once_.insert(file.digest);
    }
    by_id_[IdOf(*stat)] = files_.size();
    files_.push_back(std::move(file));
    return absl::OkStatus();
  }

  // Unlike the time of modification, ctime cannot be set, and a rename changes it.
  absl::Status CheckUnchanged(const std::string& path, const std::optional<Stat>& stat) const {
    if (stat && absl::TimeFromTimespec(stat->st_ctim) < started_) return absl::OkStatus();
    // By the clock of a file server, a source that was just generated may be from the future.
    if (stat && before_.HasSeen(*stat)) return absl::OkStatus();
    return Unshareable(path, "changed during the compile");
  }

  absl::Status FollowCommandLine() {
    const Compile& compile = search_.compile();
    for (const std::string& definition : compile.definitions) {
      std::string line = definition;
      if (const size_t equals = line.find('='); equals != line.npos) line[equals] = ' ';
      flag_text_ += "#define " + line + "\n";
    }
    flag_directives_ = ScanDirectives(flag_text_);
    if (!flag_directives_.uncacheable_use.empty()) {
      return Unshareable("a flag", fmt::format("uses {}", flag_directives_.uncacheable_use));
    }
    for (const Operand& test : flag_directives_.operands) KC_RETURN_IF_ERROR(Follow(0, test));
    // The compilers include these by themselves, GCC the first if there is one.
    if (!search_.toolchain().is_clang()) {
      KC_RETURN_IF_ERROR(Test(0, Step::ANGLED, "stdc-predef.h"));
    }
    if (compile.is_cuda) KC_RETURN_IF_ERROR(Include(0, Step::FORCED, "cuda_runtime.h"));
    for (size_t i = 0; i < compile.forced.size(); ++i) {
      KC_RETURN_IF_ERROR(Include(0, Step::FORCED, std::to_string(i)));
    }
    return absl::OkStatus();
  }

  absl::Status FollowNewVisits() {
    for (; followed_ < nodes_.size(); ++followed_) {
      for (const Operand& operand : files_[nodes_[followed_].file].directives.operands) {
        KC_RETURN_IF_ERROR(Follow(followed_, operand));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Follow(uint32_t from, const Operand& operand) {
    if (operand.form == Operand::Form::kMacro) {
      computed_.emplace_back(from, operand);
      return absl::OkStatus();
    }
    const auto take = [&](Step::Form form) {
      return operand.is_test ? Test(from, form, operand.name) : Include(from, form, operand.name);
    };
    if (operand.is_next) {
      KC_RETURN_IF_ERROR(take(Step::NEXT));
      // In a file that was not found on the search path, some compilers treat #include_next as a
      // plain #include.
      if (nodes_[from].visit.place != Visit::kOffPath) return absl::OkStatus();
    }
    return take(operand.form == Operand::Form::kAngled ? Step::ANGLED : Step::QUOTED);
  }

  // The name comes out of macros, which are not expanded here. So it is taken to be each name that
  // would lead to a file that was read, if some macro spells that file's name or nothing else does.
  absl::Status FollowComputed(uint32_t from, const Operand& operand) {
    if (!macros_) CollectMacros();
    macros_->Add(spelled_.emplace_back(" " + operand.name));
    for (Operand expanded : macros_->Expand(operand)) {
      expanded.is_next = operand.is_next;
      expanded.is_test = operand.is_test;
      const Operand::Form form = expanded.form;
      if (form != Operand::Form::kMacro) KC_RETURN_IF_ERROR(Follow(from, expanded));
      if (form == Operand::Form::kQuoted) continue;  // Macros are not expanded in a string.
      if (operand.is_test) {
        if (form == Operand::Form::kAngled) continue;
        return Unshareable(nodes_[from].visit.path, "tests for a header whose name is computed");
      }
      for (size_t i = 0; i < files_.size(); ++i) {
        const File& file = files_[i];
        // Between < and >, a macro can stand for the directories, as in Thrust.
        const bool is_candidate =
            form == Operand::Form::kAngled && BaseName(expanded.name).find('.') != std::string::npos
                ? BaseName(expanded.name) == BaseName(file.path)
                : !file.is_named_plainly || macros_->MayName(BaseName(file.path));
        if (!is_candidate) continue;
        for (std::string& name : NamesOf(file.path, nodes_[from].visit)) {
          Operand guess{Operand::Form::kAngled, std::move(name), operand.is_next};
          KC_RETURN_IF_ERROR(Follow(from, guess));
          guess.form = Operand::Form::kQuoted;
          if (form == Operand::Form::kMacro) KC_RETURN_IF_ERROR(Follow(from, guess));
        }
      }
    }
    return absl::OkStatus();
  }

  void CollectMacros() {
    macros_.emplace().Add(flag_directives_.definitions);
    for (File& file : files_) {
      macros_->Add(file.directives.definitions);
      file.is_named_plainly = !file.visits.empty();
    }
  }

  // The names under which a search from `from` could have come to `path`. Directories are compared
  // by identity, since GCC resolves the links in some paths of its depfile.
  Words NamesOf(const std::string& path, const Visit& from) {
    std::vector<FileId> starts;
    const auto add = [&](const std::string& directory) {
      if (const auto& stat = search_.CachedStat(directory)) starts.push_back(IdOf(*stat));
    };
    add(DirectoryOf(from.path));
    for (const auto& each : search_.toolchain().directories()) add(each.path());
    Words names;
    for (size_t start = 0; start < path.size(); ++start) {
      if (path[start] == '/' || (start > 0 && path[start - 1] != '/')) continue;
      const auto& directory = search_.CachedStat(start == 0 ? "." : path.substr(0, start));
      if (directory && std::ranges::count(starts, IdOf(*directory)) > 0) {
        names.push_back(path.substr(start));
      }
    }
    return names;
  }

  absl::Status Test(uint32_t from, Step::Form form, const std::string& name) {
    const std::optional<Visit> found = search_.Find(nodes_[from].visit, form, name);
    if (found) KC_RETURN_IF_ERROR(CheckUnchanged(found->path, found->stat));
    AddStep(from, form, name, found ? Step::PRESENT : Step::ABSENT);
    if (!found || !by_id_.contains(IdOf(found->stat))) return absl::OkStatus();
    // Clang's depfile also has the files that were only tested for, even by a system header.
    KC_RETURN_IF_ERROR(Include(from, form, name));
    if (search_.toolchain().is_clang()) nodes_[0].children.push_back(nodes_[from].children.back());
    return absl::OkStatus();
  }

  // A directive that leads to nothing that was read must be in a branch that was not taken.
  absl::Status Include(uint32_t from, Step::Form form, const std::string& name) {
    if (from == 0) {
      if (const auto precompiled = search_.FindPrecompiled(nodes_[0].visit, form, name)) {
        return Unshareable(*precompiled, "is a precompiled header");
      }
    }
    const std::optional<Visit> found = search_.Find(nodes_[from].visit, form, name);
    if (!found) return absl::OkStatus();
    KC_RETURN_IF_ERROR(CheckUnchanged(found->path, found->stat));
    if (IsSkippedCopy(*found)) KC_RETURN_IF_ERROR(AddFile(found->path));
    const auto known = by_id_.find(IdOf(found->stat));
    if (known == by_id_.end()) return absl::OkStatus();

    const uint32_t file = known->second;
    const uint32_t visit = AddVisit(*found, file);
    nodes_[from].children.push_back(visit);
    if (Step* step = AddStep(from, form, name, Step::READ)) {
      step->set_visit(visit);
      step->set_file(file);
      step->set_in_system_directory(found->in_system_directory);
    }
    return absl::OkStatus();
  }

  // A copy that GCC's `#pragma once` has kept out is not in the depfile, yet it was compared.
  bool IsSkippedCopy(const Visit& visit) {
    return !by_id_.contains(IdOf(visit.stat)) &&
           marks_of_once_.contains({visit.stat.st_size, visit.stat.st_mtime}) &&
           digests_of_once_.contains(search_.DigestOf(visit).value_or(""));
  }

  uint32_t AddVisit(const Visit& visit, uint32_t file) {
    for (const uint32_t known : files_[file].visits) {
      if (search_.IsSame(nodes_[known].visit, visit)) return known;
    }
    files_[file].visits.push_back(nodes_.size());
    nodes_.push_back({visit, file});
    return nodes_.size() - 1;
  }

  // Returns null for a step that the record has already. <name> finds the same from any file.
  Step* AddStep(uint32_t from, Step::Form form, const std::string& name, Step::Outcome outcome) {
    if (!steps_.emplace(form == Step::ANGLED ? 0 : from, form, outcome, name).second)
      return nullptr;
    Step* step = record_.add_steps();
    step->set_from(from);
    step->set_form(form);
    step->set_name(name);
    step->set_outcome(outcome);
    return step;
  }

  Dependencies Finish() {
    // -MMD lists what can be reached without passing through a system directory.
    std::vector<bool> is_users(files_.size());
    std::vector<bool> is_seen(nodes_.size());
    for (std::vector<uint32_t> pending = {0}; !pending.empty();) {
      const uint32_t visit = pending.back();
      pending.pop_back();
      if (is_seen[visit] || nodes_[visit].visit.in_system_directory) continue;
      is_seen[visit] = is_users[nodes_[visit].file] = true;
      pending.insert(pending.end(), nodes_[visit].children.begin(), nodes_[visit].children.end());
    }
    Dependencies dependencies{std::move(record_)};
    absl::flat_hash_map<std::string, uint32_t> numbers;
    for (size_t i = 0; i < files_.size(); ++i) {
      Record::File& file = *dependencies.record.add_files();
      file.set_digest(files_[i].digest);
      file.set_system(!is_users[i]);
      const File& read = files_[i];
      // GCC goes by times, and those of a package's headers differ with each installation.
      const bool may_matter = is_users[i] || search_.toolchain().is_clang();
      if (read.directives.has_pragma_once && read.directives.has_code && may_matter) {
        const std::string identity = search_.OnceIdentity({read.path, read.stat}, read.digest);
        file.set_once(numbers.try_emplace(identity, i + 1).first->second);
      }
      dependencies.locations.push_back({static_cast<int>(i), read.path});
    }
    return dependencies;
  }

  Search& search_;
  Scanner& scanner_;
  const Search& before_;
  const absl::Time started_;

  std::deque<File> files_;  // Grows while its files are in use.
  absl::flat_hash_map<FileId, uint32_t> by_id_;
  absl::flat_hash_set<std::pair<off_t, time_t>> marks_of_once_;
  absl::flat_hash_set<std::string> digests_of_once_;

  std::deque<Node> nodes_;  // By visit.
  uint32_t followed_ = 0;
  absl::flat_hash_set<std::tuple<uint32_t, int, int, std::string>> steps_;
  Record record_;

  // For operands that are macros, which wait until all plain ones have been followed.
  std::deque<std::pair<uint32_t, Operand>> computed_;
  std::string flag_text_;
  Directives flag_directives_;
  std::deque<std::string> spelled_;
  std::optional<Macros> macros_;
};

}  // namespace

absl::StatusOr<Dependencies> MakeRecord(Search& search, Scanner& scanner, const Words& read,
                                        const Search& before, absl::Time started) {
  return Recorder(&search, &scanner, &before, started).Make(read);
}

}  // namespace kerncache::cc
