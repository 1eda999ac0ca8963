#include "client/cc/programs.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/str_join.h"
#include "client/cc/flags.h"
#include "client/cc/memos.h"
#include "client/cc/observation.h"
#include "client/cc/toolchain.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

using Part = Toolchain::Part;

// Wrappers that may be installed under a compiler's name.
constexpr std::string_view kLaunchers[] = {"ccache", "distcc", "icecc", "sccache"};
// A smaller file is hashed in about the time that it takes to recall its digest.
constexpr off_t kLargeFile = 1 << 20;

bool IsScript(const std::string& path) {
  std::string start(2, '\0');
  std::ifstream(path).read(start.data(), 2);
  return start == "#!";
}

bool Has(const Trace::Program& program, const std::string& word) {
  return std::ranges::count(program.arguments(), word) > 0;
}

std::vector<Part::Role> RolesOf(const Trace& trace, const std::string& preprocessor) {
  std::vector<Part::Role> roles;
  for (const Trace::Program& program : trace.programs()) {
    const bool is_gccs = BaseName(program.path()).starts_with("cc1");
    if (IsScript(program.path())) {
      roles.push_back(Part::OTHER);
    } else if (is_gccs || RealPath(program.path()) == RealPath(preprocessor)) {
      roles.push_back(Part::PREPROCESSOR);
    } else {
      roles.push_back(IsNvcc(program) || OnlyAsksAboutMachine(program) ? Part::TOOL : Part::OTHER);
    }
    if (is_gccs && program.parent() >= 0 && !IsScript(trace.programs(program.parent()).path())) {
      roles[program.parent()] = Part::TOOL;
    }
  }
  return roles;
}

}  // namespace

absl::Status Programs::AddCompiler(const Trace& trace, const std::string& source,
                                   const std::string& preprocessor) {
  const std::vector<Part::Role> roles = RolesOf(trace, preprocessor);
  const auto is_front = [&](int i) {
    return i >= 0 && roles[i] == Part::OTHER && !IsShellOfNvcc(trace, trace.programs(i));
  };
  for (int i = 0; i < trace.programs_size(); ++i) {
    const Trace::Program& program = trace.programs(i);
    KC_RETURN_IF_ERROR(AddFile(program.path(), roles[i]));
    has_front_ |= is_front(i);
    int first = i;
    while (is_front(trace.programs(first).parent())) first = trace.programs(first).parent();
    if (roles[i] != Part::OTHER && first != i && Has(program, source)) {
      KC_RETURN_IF_ERROR(AddChanges(trace.programs(first), program));
    }
  }
  return AddTrace(trace, source);
}

// The words that were given are in the key already, or name places.
absl::Status Programs::AddChanges(const Trace::Program& given, const Trace::Program& passed) {
  const Words words(passed.arguments().begin() + 1, passed.arguments().end());
  Words changes;
  for (size_t i = 0; i < words.size(); ++i) {
    if (Has(given, words[i])) {
      if (changes.empty() || changes.back() != "=") changes.push_back("=");
      continue;
    }
    changes.push_back("+" + words[i]);
    const auto rest = std::span(words).subspan(i);
    const bool is_flag = words[i].starts_with('-') || words[i].starts_with('@');
    if (is_flag && !words[i].starts_with("-B") && !ReadHostFlag(rest) && !ReadNvccFlag(rest)) {
      return Unshareable(given.path(), "adds a flag that is not known");
    }
  }
  for (int i = 1; i < given.arguments_size(); ++i) {
    if (!Has(passed, given.arguments(i))) changes.push_back("-" + given.arguments(i));
  }
  digests_.insert(DigestOfSecret(absl::StrJoin(changes, absl::string_view("\0", 1))));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Programs::AddProgram(const std::string& name,
                                                 const std::string& search_path, Part::Role role) {
  const Words candidates = ProgramCandidates(name, search_path);
  for (const std::string& path : candidates) Watch(path);
  const std::string& path = candidates.back();
  has_front_ |= IsScript(path);
  KC_RETURN_IF_ERROR(AddFile(path, IsScript(path) ? Part::OTHER : role));
  return path;
}

absl::Status Programs::AddTrace(const Trace& trace, const std::string& source) {
  std::set<std::string> own = {source};
  for (const Trace::Program& program : trace.programs()) {
    for (const Trace::Access& access : program.accesses()) {
      if (access.mode() == Trace::Access::WRITE) own.insert(access.path());
    }
  }
  for (const Trace::Program& program : trace.programs()) {
    if (OnlyAsksAboutMachine(program)) continue;
    KC_RETURN_IF_ERROR(AddFile(program.path(), Part::OTHER));
    // Clang lists directories to find GCC's. nvcc does so only to remove its temporary files.
    const bool lists_count = !IsNvcc(program);
    for (const Trace::Access& access : program.accesses()) {
      const std::string& path = access.path();
      if (own.contains(path) || (IsSystemPath(path) && !path.starts_with("/etc/ld.so."))) continue;
      const std::optional<Stat> stat = StatOf(path);
      const bool is_opened = access.mode() == Trace::Access::READ;
      if (stat && S_ISDIR(stat->st_mode)) {
        if (is_opened && lists_count) Watch(path, /*is_listed=*/true);
        continue;
      }
      Watch(path);
      if (is_opened && !IsSystemPath(path)) KC_RETURN_IF_ERROR(AddFile(path, Part::OTHER));
    }
  }
  return absl::OkStatus();
}

absl::Status Programs::AddFile(const std::string& path, Part::Role role) {
  Watch(path);
  const std::optional<Stat> stat = StatOf(path);
  if (!stat) return absl::OkStatus();
  Part*& part = parts_[IdOf(*stat)];
  if (part == nullptr) {
    const std::string real = RealPath(path);
    if (std::ranges::count(kLaunchers, BaseName(real)) > 0) {
      return Unshareable(real, "stands in for the compiler");
    }
    // There are only 256 names, so that old memos need no clearing away.
    const std::string memo = "digest-" + HexDigest(real).substr(0, 2);
    const bool is_large = stat->st_size >= kLargeFile;
    const std::string likely = is_large ? ReadMemo(memo).value_or("") : "";
    KC_ASSIGN_OR_RETURN(const std::string digest, known_files_.DigestOf(path, *stat, likely));
    if (is_large && digest != likely) WriteMemo(memo, digest);
    digests_.insert(digest);
    part = toolchain_.add_parts();
    part->set_device(stat->st_dev);
    part->set_inode(stat->st_ino);
  }
  part->set_role(std::max(part->role(), role));
  return absl::OkStatus();
}

void Programs::Watch(const std::string& path, bool is_listed) {
  // Each hit looks at all witnesses, and one missing directory stands for all below it.
  if (const std::string parent = DirectoryOf(path); parent != path && !StatOf(parent)) {
    return Watch(parent);
  }
  if (!watched_.insert(path).second && !is_listed) return;
  Toolchain::Witness& witness = *toolchain_.add_witnesses();
  witness.set_path(path);
  witness.set_listed(is_listed);
  witness.set_stamp(Stamp(witness));
}

std::string Programs::digest() const { return HexDigest(absl::StrJoin(digests_, "")); }

}  // namespace kerncache::cc
