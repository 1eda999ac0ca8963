// Makes the record of a compile that has just run. See record.h.

#include "client/cc/record.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "client/cc/directives.h"
#include "client/cc/embedded_paths.h"
#include "client/cc/observation.h"
#include "client/cc/ownership.h"
#include "client/cc/roots.h"
#include "client/cc/scanner.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

using Match = Record::Match;

class Recorder {
 public:
  Recorder(Search* search, Scanner* scanner, const Finished* finished)
      : search_(*search), scanner_(*scanner), finished_(*finished), ownership_(*search) {}

  absl::StatusOr<Dependencies> Make() {
    KC_RETURN_IF_ERROR(ScanFlags());
    KC_RETURN_IF_ERROR(AddFile(search_.compile().source, Use::kListed));
    for (const std::string& path : finished_.listed) {
      KC_RETURN_IF_ERROR(AddFile(path, Use::kListed));
    }
    KC_ASSIGN_OR_RETURN(const Observation seen, Observe(search_, finished_));
    KC_RETURN_IF_ERROR(AddOpenedFiles(seen));

    AddLookups(seen);
    for (int i = 0; i < record_.lookups_size(); ++i) {
      FindMatches(*record_.mutable_lookups(i), reaches_[i]);
    }
    for (size_t i = 1; i < files_.size(); ++i) {
      if (files_[i].matches == 0) return Unshareable(files_[i].path, "was read unobserved");
    }
    if (!search_.unexamined().empty()) {
      return Unshareable(search_.unexamined(), "cannot be examined");
    }
    for (const std::string& name : seen.variables) {
      Record::Variable& variable = *record_.add_variables();
      variable.set_name(name);
      variable.set_digest(DigestOfVariable(name));
    }
    KC_RETURN_IF_ERROR(PinPaths());
    return Finish();
  }

 private:
  enum class Use { kListed, kOpenedAsHeader, kOther };

  struct File {
    std::string path;
    Stat stat;
    Use use;
    std::string digest;
    std::vector<Include> includes;
    int matches = 0;
    bool is_outside_system = false;
  };

  absl::Status ScanFlags() {
    std::string text;
    for (std::string definition : search_.compile().definitions) {
      std::ranges::replace(definition, '=', ' ');
      text += "#define " + definition + "\n";
    }
    for (const std::string& path : search_.compile().forced) {
      if (!path.starts_with('/')) operands_ += path + "\n";
    }
    return AddDirectives("a flag", ScanDirectives(text));
  }

  absl::Status AddDirectives(std::string_view path, const Directives& directives) {
    if (!directives.uncacheable_use.empty()) {
      return Unshareable(path, fmt::format("uses {}", directives.uncacheable_use));
    }
    definitions_ += directives.definitions;
    operands_ += directives.operands;
    return absl::OkStatus();
  }

  absl::Status AddFile(const std::string& path, Use use) {
    const std::optional<Stat>& stat = search_.CachedStat(path);
    if (!stat) return Unshareable(path, "is gone");
    if (!by_id_.try_emplace(IdOf(*stat), files_.size()).second) return absl::OkStatus();
    File& file = files_.emplace_back(File{path, *stat, use});
    if (use == Use::kOther) {
      KC_ASSIGN_OR_RETURN(file.digest, DigestOfFile(path));
    } else {
      KC_ASSIGN_OR_RETURN(Scanner::Scan scan, scanner_.Take(path));
      KC_RETURN_IF_ERROR(AddDirectives(path, scan.directives));
      file.digest = std::move(scan.digest);
      file.includes = std::move(scan.directives.includes);
    }
    KC_RETURN_IF_ERROR(CheckUnchanged(path, StatOf(path)));
    search_.known_files().Add(path, *stat, file.digest);
    return absl::OkStatus();
  }

  // Unlike the time of modification, ctime cannot be set, and a rename changes it.
  absl::Status CheckUnchanged(const std::string& path, const std::optional<Stat>& stat) const {
    if (stat && absl::TimeFromTimespec(stat->st_ctim) < finished_.started) return absl::OkStatus();
    // By the clock of a file server, a source that was just generated may be from the future.
    if (stat && finished_.before.HasSeen(*stat)) return absl::OkStatus();
    return Unshareable(path, "changed during the compile");
  }

  absl::Status AddOpenedFiles(const Observation& seen) {
    for (const auto* uses : {&seen.headers, &seen.later_headers}) {
      for (const auto& [path, is_opened, inode] : *uses) {
        const std::optional<Stat>& stat = search_.CachedStat(path);
        if (stat && S_ISDIR(stat->st_mode)) continue;
        if ((stat ? stat->st_ino : 0) != inode) {
          return Unshareable(path, "changed during the compile");
        }
        if (!stat || !is_opened) continue;
        // Clang lists every header that it opens, and its assembler is in the same process.
        if (search_.toolchain().is_clang() && !search_.compile().is_nvcc &&
            !by_id_.contains(IdOf(*stat))) {
          return Unshareable(path, "is read, but not as a header");
        }
        KC_RETURN_IF_ERROR(AddFile(path, Use::kOpenedAsHeader));
      }
    }
    for (const PathUse& use : seen.others) {
      const std::optional<Stat>& stat = search_.CachedStat(use.path);
      if (use.is_opened && stat && !S_ISDIR(stat->st_mode)) {
        KC_RETURN_IF_ERROR(AddFile(use.path, Use::kOther));
      }
    }
    return absl::OkStatus();
  }

  void AddLookups(const Observation& seen) {
    Roots roots(search_, definitions_ + operands_);
    const auto add = [&](const PathUse& use) {
      // Clang makes sure of a file's directory first. Only the absence of that ends a search.
      const std::optional<Stat>& stat = search_.CachedStat(use.path);
      if (stat && S_ISDIR(stat->st_mode) && !use.is_opened) return;
      for (RootedName& name : roots.NamesOf(use.path)) AddLookup(std::move(name));
    };
    std::ranges::for_each(seen.headers, add);
    for (const PathUse& use : seen.later_headers) {
      const bool is_beside_temporary = IsWithin(use.path, seen.temporary_directory);
      if (use.inode != 0 || !is_beside_temporary || roots.IsSearched(use.path)) add(use);
    }
    for (const PathUse& use : seen.others) AddLookup({true, Search::kAsWritten, use.path});
    if (!search_.toolchain().is_clang()) AddResolvedLinks(add);
  }

  // GCC may open a system header by its real path. If that is the first place it tries, the trace
  // does not have the name by which it was asked for.
  void AddResolvedLinks(absl::FunctionRef<void(const PathUse&)> add) {
    absl::flat_hash_set<std::pair<std::string_view, bool>> done;
    for (const File& file : files_) {
      for (const Include& include : file.includes) {
        const bool is_absolute = include.name.starts_with('/');
        if (include.is_quoted || is_absolute) {
          const std::string path = Normalize(Join(DirectoryOf(file.path), include.name));
          const std::optional<Stat>& stat = search_.CachedStat(path);
          if (stat && by_id_.contains(IdOf(*stat))) add({path});
        }
        if (is_absolute || !done.emplace(include.name, include.is_next).second) continue;
        Record::Lookup lookup;
        lookup.set_name(Normalize(include.name));
        search_.ForEachMatch(lookup, [&](const Found& found) {
          if (by_id_.contains(IdOf(found.stat)) && IsSystem(found.place)) {
            AddLookup({false, found.place, lookup.name()});
          }
          return include.is_next || found.place < search_.toolchain().first_for_angled();
        });
      }
    }
  }

  void AddLookup(RootedName rooted) {
    const int anchor = rooted.is_anchor ? static_cast<int>(rooted.position) : -1;
    const auto [known, is_new] = lookups_.try_emplace({anchor, rooted.name}, reaches_.size());
    if (is_new) {
      Record::Lookup& lookup = *record_.add_lookups();
      lookup.set_name(std::move(rooted.name));
      if (rooted.is_anchor) lookup.set_anchor(rooted.position);
      reaches_.push_back(0);
    }
    uint32_t& reach = reaches_[known->second];
    if (!rooted.is_anchor) reach = std::max(reach, rooted.position);
  }

  // `reach` is the last place where the compiler has looked for the name. If no file is there, the
  // search has failed, and a reader's would go on to the end of its own path.
  void FindMatches(Record::Lookup& lookup, uint32_t reach) {
    search_.ForEachMatch(lookup, [&](const Found& found) {
      Match& match = *lookup.add_matches();
      match.set_place(found.place);
      const auto known = by_id_.find(IdOf(found.stat));
      if (known == by_id_.end()) {
        match.set_kind(S_ISDIR(found.stat.st_mode) ? Match::DIRECTORY : Match::UNREAD);
      } else {
        match.set_file(known->second);
        File& file = files_[known->second];
        ++file.matches;
        file.is_outside_system |= lookup.has_anchor() || !IsSystem(found.place);
        if (file.use != Use::kOther && ownership_.IsUsers(found.path)) {
          users_matches_.emplace_back(&match, found.path);
        }
      }
      lookup.set_stops(found.place == reach && match.kind() != Match::DIRECTORY);
      return !lookup.stops();
    });
  }

  bool IsSystem(uint32_t place) const {
    return search_.toolchain().directories(static_cast<int>(place)).system();
  }

  absl::Status PinPaths() {
    const Compile& compile = search_.compile();
    const ElfFile object = ElfFile::Parse(finished_.object);
    const bool is_users_source = ownership_.IsUsers(compile.source);
    if (HasModuleSymbols(compile, object) && (is_users_source || compile.is_relocatable)) {
      record_.set_module(ModuleName(search_));
    }
    Words paths;
    for (const File& file : files_) {
      if (file.use == Use::kListed && ownership_.IsUsers(file.path)) paths.push_back(file.path);
    }
    KC_ASSIGN_OR_RETURN(const bool is_pinned, MayUsePath(compile, object, paths, definitions_));
    if (!is_pinned) return absl::OkStatus();
    if (is_users_source) record_.set_pinned_source(compile.source);
    for (const auto& [match, path] : users_matches_) match->set_pinned_path(path);
    return absl::OkStatus();
  }

  // GCC's `#pragma once` takes files with the same content and time for one. The times of a
  // package's files differ with each installation, so they count only where they can matter.
  absl::StatusOr<bool> MayBeTakenForCopy(const File& file, int equal_files) {
    if (file.use == Use::kOther || file.stat.st_size == 0) return false;
    if (equal_files == 1 && file.matches <= 1) return false;
    std::string text;
    KC_RETURN_IF_ERROR(ReadFile(file.path, text));
    const std::string code = CodeOf(text);
    if (once_.empty()) once_ = WithMacrosThatUse({"once"}, definitions_);
    return Mentions(code, once_) && (ownership_.IsUsers(file.path) || !IsRepeatable(code));
  }

  absl::StatusOr<Dependencies> Finish() {
    const Toolchain& toolchain = search_.toolchain();
    for (const Toolchain::Directory& directory : toolchain.directories()) {
      const bool only_quoted = std::cmp_less(record_.places_size(), toolchain.first_for_angled());
      Record::Place& place = *record_.add_places();
      place.set_system(directory.system());
      place.set_only_quoted(only_quoted);
    }
    absl::flat_hash_map<std::string_view, int> counts;
    for (const File& file : files_) ++counts[file.digest];
    Dependencies dependencies{std::move(record_)};
    absl::flat_hash_map<std::string, uint32_t> numbers;
    for (const File& read : files_) {
      const int index = dependencies.record.files_size();
      Record::File& file = *dependencies.record.add_files();
      file.set_digest(read.digest);
      file.set_listed(read.use == Use::kListed);
      file.set_listed_as_users(file.listed() && (index == 0 || read.is_outside_system));
      KC_ASSIGN_OR_RETURN(const bool matters, MayBeTakenForCopy(read, counts[read.digest]));
      if (matters) {
        const std::string identity = search_.OnceIdentity(read.stat, read.digest);
        file.set_once(numbers.try_emplace(identity, index + 1).first->second);
      }
      dependencies.locations.push_back({index, read.path});
    }
    return dependencies;
  }

  Search& search_;
  Scanner& scanner_;
  const Finished& finished_;
  const Ownership ownership_;

  std::vector<File> files_;
  absl::flat_hash_map<FileId, uint32_t> by_id_;
  // As in Directives, of all the files and flags.
  std::string definitions_;
  std::string operands_;
  Names once_;  // What may expand to `#pragma once`. It is filled when first needed.

  Record record_;
  // The position of each lookup in the record, by its anchor or -1, and its name.
  absl::flat_hash_map<std::pair<int, std::string>, size_t> lookups_;
  std::vector<uint32_t> reaches_;  // By lookup.
  std::vector<std::pair<Match*, std::string>> users_matches_;
};

}  // namespace

absl::StatusOr<Dependencies> MakeRecord(Search& search, Scanner& scanner,
                                        const Finished& finished) {
  return Recorder(&search, &scanner, &finished).Make();
}

}  // namespace kerncache::cc
