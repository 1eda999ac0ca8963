#include "client/cc/observation.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "client/cc/directives.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

using Access = Trace::Access;
using Part = Toolchain::Part;

constexpr std::string_view kSystemPaths[] = {
    "/dev/",  "/etc/group", "/etc/ld.so.",      "/etc/nsswitch.conf", "/etc/passwd",
    "/proc/", "/sys/",      "/usr/lib/locale/", "/usr/share/locale"};
// The C library, and the GPU's driver.
constexpr std::string_view kSystemLibraries[] = {"ld-linux",   "libc.so",       "libcuda.so",
                                                 "libdl.so",   "libm.so",       "libnss_",
                                                 "libnvidia-", "libpthread.so", "librt.so"};

// Any other variable that is read counts by its value. A name that ends in _ stands for a family.
constexpr std::string_view kIgnoredVariables[] = {
    // They name places, and what is found there counts.
    "COMPILER_PATH", "CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "GCC_EXEC_PREFIX", "LD_",
    "LIBRARY_PATH", "LPATH", "NVCC_CCBIN", "OLDPWD", "PATH", "PWD", "TEMP", "TEMPDIR", "TMP",
    "TMPDIR",
    // They are in the key.
    "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS",
    // They bear on the look of messages, or on how the compile is run.
    "COLUMNS", "GCC_COLORS", "KERNCACHE_", "LANG", "LANGUAGE", "LC_", "MAKEFLAGS", "MALLOC_CONF",
    "NOCOLOR", "SHLVL", "TERM"};

bool Counts(std::string_view variable) {
  return variable != "_" && std::ranges::none_of(kIgnoredVariables, [&](std::string_view name) {
           return name.ends_with('_') ? variable.starts_with(name) : variable == name;
         });
}

// The C library reads the time zone whenever it turns a time into a date.
bool IsTimeZone(std::string_view path) {
  const std::string zone = Variable("TZ");
  return path == "/etc/localtime" || Contains(path, "/zoneinfo/") ||
         IsWithin(path, Variable("TZDIR")) || path == zone.substr(zone.starts_with(':'));
}

bool IsPrecompiled(std::string_view path) {
  return path.ends_with(".gch") || path.ends_with(".pch");
}

bool IsAssembler(const Trace::Program& program) { return program.path().ends_with("as"); }

class Observer {
 public:
  Observer(Search* search, const Finished* finished)
      : search_(*search), finished_(*finished), source_(Normalize(search->compile().source)) {
    for (const Part& part : search_.toolchain().parts()) {
      roles_[{part.device(), part.inode()}] = part.role();
    }
    covered_ = {Normalize(search_.compile().output), Normalize(finished_.depfile)};
    for (const std::string& path : search_.compile().options_files)
      covered_.insert(Normalize(path));
    program_paths_ = absl::StrSplit(Variable("PATH") + ":" + Variable("LD_LIBRARY_PATH"), ':');
  }

  absl::StatusOr<Observation> Run() {
    for (const Trace::Program& program : finished_.trace.programs()) {
      for (const Access& access : program.accesses()) {
        if (access.mode() == Access::WRITE) written_.insert(Normalize(access.path()));
      }
    }
    for (const std::string& path : finished_.listed) {
      if (const auto& stat = search_.CachedStat(path)) listed_.insert(IdOf(*stat));
    }
    for (const Trace::Program& program : finished_.trace.programs()) {
      if (!OnlyAsksAboutMachine(program)) KC_RETURN_IF_ERROR(AddProgram(program));
    }
    if (!has_read_source_) return Unshareable(source_, "is compiled by another process");
    std::erase_if(result_.variables, [](const std::string& name) { return !Counts(name); });
    return std::move(result_);
  }

 private:
  absl::Status AddProgram(const Trace::Program& program) {
    if (!program.reports_variables()) {
      return Unshareable(program.path(), "does not show which variables it reads");
    }
    result_.variables.insert(program.variables().begin(), program.variables().end());
    const Part::Role role = IsShellOfNvcc(finished_.trace, program)
                                ? Part::TOOL
                                : RoleOf(program.path()).value_or(Part::OTHER);
    if (role == Part::OTHER) AddFrontsUse({Normalize(program.path()), true});
    std::vector<PathUse>* headers = nullptr;  // Set once the preprocessor has opened a source.
    for (const Access& access : program.accesses()) {
      PathUse use{Normalize(access.path()), access.mode() == Access::READ, access.inode()};
      const bool is_temporary = written_.contains(use.path) && !covered_.contains(use.path);
      if (role == Part::PREPROCESSOR && use.is_opened && headers == nullptr) {
        if (use.path == source_) {
          headers = &result_.headers;
          has_read_source_ = true;
        } else if (is_temporary) {
          headers = &result_.later_headers;
          result_.temporary_directory = DirectoryOf(use.path);
        }
      }
      if (use.path.empty() || use.path == source_ || covered_.contains(use.path)) continue;
      if (role == Part::OTHER) {
        if (!is_temporary) AddFrontsUse(std::move(use));
      } else if (is_temporary) {
        const bool is_left = access.mode() == Access::WRITE && StatOf(use.path);
        if (is_left && !IsSystemPath(use.path)) return Unshareable(use.path, "is written too");
      } else if (headers != nullptr || IsPrecompiled(use.path)) {
        KC_RETURN_IF_ERROR(AddHeader(std::move(use), headers));
      } else if (IsListed(use.path) && !IsAssembler(program)) {
        // Clang reads its sanitizers' lists early. Another tool reads a header only to quote it.
        if (role == Part::PREPROCESSOR && use.is_opened) result_.others.push_back(std::move(use));
      } else {
        KC_RETURN_IF_ERROR(AddToolsUse(program, std::move(use)));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddHeader(PathUse use, std::vector<PathUse>* headers) {
    if (IsTimeZone(use.path)) return Unshareable(source_, "uses the date or the time");
    if (IsPrecompiled(use.path) && use.inode != 0) {
      return Unshareable(use.path, "is a precompiled header");
    }
    // Before it opens a source, the compiler looks for a precompiled form of it, but takes none.
    const std::string stem = use.path.substr(0, use.path.rfind('.'));
    if (headers == nullptr && (stem == source_ || written_.contains(stem))) return absl::OkStatus();
    if (!IsSystemPath(use.path)) (headers ? *headers : result_.headers).push_back(std::move(use));
    return absl::OkStatus();
  }

  // Where a tool looks in vain, as for its libraries, it has also looked when it was questioned.
  absl::Status AddToolsUse(const Trace::Program& program, PathUse use) {
    if (!use.is_opened || use.inode == 0 || IsSystemPath(use.path) || RoleOf(use.path)) {
      return absl::OkStatus();
    }
    // nvcc's tools always work out the date, but __DATE__ has been expanded before they run.
    const std::optional<Stat>& stat = search_.CachedStat(use.path);
    if (IsTimeZone(use.path) || (stat && S_ISDIR(stat->st_mode))) return absl::OkStatus();
    // The assembler finds the files of .incbin and .include along a path of its own.
    if (IsAssembler(program) && !Contains(BaseName(use.path), ".so")) {
      return Unshareable(use.path, "is read by the assembler");
    }
    result_.others.push_back(std::move(use));
    return absl::OkStatus();
  }

  // For a script or a program that stands before the compiler, and for all that it runs.
  void AddFrontsUse(PathUse use) {
    if (IsSystemPath(use.path) || IsWithin(RealPath("."), use.path)) return;
    // An interpreter does not call getenv, so any word of a script may name a variable.
    if (std::string text;
        use.is_opened && ReadFile(use.path, text).ok() && text.find('\0') == text.npos) {
      for (const std::string_view name : NamesIn(text)) result_.variables.emplace(name);
    }
    const auto holds = [&](const std::string& directory) { return IsWithin(use.path, directory); };
    const bool is_search = !use.is_opened || !StatOf(use.path);
    if (RoleOf(use.path) || (is_search && std::ranges::any_of(program_paths_, holds))) return;
    result_.others.push_back(std::move(use));
  }

  bool IsListed(const std::string& path) {
    const std::optional<Stat>& stat = search_.CachedStat(path);
    return stat && listed_.contains(IdOf(*stat));
  }

  // Returns nothing for a file that is no part of the toolchain.
  std::optional<Part::Role> RoleOf(const std::string& path) const {
    const std::optional<Stat> stat = StatOf(path);
    const auto found = stat ? roles_.find(IdOf(*stat)) : roles_.end();
    return found == roles_.end() ? std::nullopt : std::optional(found->second);
  }

  Search& search_;
  const Finished& finished_;
  const std::string source_;
  absl::flat_hash_map<FileId, Part::Role> roles_;
  absl::flat_hash_set<FileId> listed_;
  // The outputs, and files that are in the key.
  absl::flat_hash_set<std::string> covered_;
  absl::flat_hash_set<std::string> written_;
  Words program_paths_;
  bool has_read_source_ = false;
  Observation result_;
};

}  // namespace

absl::StatusOr<Observation> Observe(Search& search, const Finished& finished) {
  return Observer(&search, &finished).Run();
}

bool IsSystemPath(std::string_view path) {
  const std::string_view name = BaseName(path);
  if (path.starts_with("/dev/shm/")) return false;
  return std::ranges::any_of(kSystemPaths, [&](auto each) { return path.starts_with(each); }) ||
         std::ranges::any_of(kSystemLibraries, [&](auto each) { return name.starts_with(each); }) ||
         Contains(path, "/LC_MESSAGES/") || Contains(path, "/gconv/");
}

bool OnlyAsksAboutMachine(const Trace::Program& program) {
  return BaseName(program.path()) == "__nvcc_device_query";
}

bool IsNvcc(const Trace::Program& program) {
  return std::ranges::any_of(program.accesses(), [](const Access& access) {
    return BaseName(access.path()) == "nvcc.profile";
  });
}

bool IsShellOfNvcc(const Trace& trace, const Trace::Program& program) {
  return program.path() == "/bin/sh" && program.parent() >= 0 &&
         IsNvcc(trace.programs(program.parent()));
}

absl::Status Unshareable(std::string_view path, std::string_view reason) {
  return absl::UnimplementedError(fmt::format("{} {}", Printable(BaseName(path)), reason));
}

}  // namespace kerncache::cc
