#include "client/cc/toolchain.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/str_join.h"
#include "client/cc/files.h"
#include "client/cc/memos.h"
#include "common/version.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// Any variable may matter to some compiler. After a boot, `native` may mean another machine.
std::string ProbeDigest(const Compile& compile) {
  // These differ from one call to the next, and bear on no answer.
  Words parts = Environment({"KERNCACHE_", "MAKEFLAGS=", "OLDPWD=", "PWD=", "SHLVL=", "_="});
  std::ranges::sort(parts);
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), parts.emplace_back());
  parts.insert(parts.end(), {kVersion, compile.compiler, compile.probe_suffix});
  parts.insert(parts.end(), compile.probe_flags.begin(), compile.probe_flags.end());
  return HexDigest(absl::StrJoin(parts, absl::string_view("\0", 1)));
}

// There are only 256 names, so that old memos need no clearing away.
std::string MemoOf(const std::string& question) { return "toolchain-" + question.substr(0, 2); }

}  // namespace

void RememberToolchain(const Compile& compile, Toolchain toolchain) {
  toolchain.set_question(ProbeDigest(compile));
  WriteMemo(MemoOf(toolchain.question()), toolchain.SerializeAsString());
}

std::optional<Toolchain> RecallToolchain(const Compile& compile) {
  const std::string question = ProbeDigest(compile);
  Toolchain known;
  const bool holds = known.ParseFromString(ReadMemo(MemoOf(question)).value_or("")) &&
                     known.question() == question && IsUpToDate(known);
  return holds ? std::optional(std::move(known)) : std::nullopt;
}

// A directory's own times change with each file that is added, which seldom matters here.
std::string Stamp(const Toolchain::Witness& witness) {
  const std::optional<Stat> stat = StatOf(witness.path());
  if (!stat) return "";
  if (S_ISDIR(stat->st_mode) && !witness.listed()) {
    return fmt::format("{} {}", stat->st_dev, stat->st_ino);
  }
  return fmt::format("{} {} {} {} {}.{}", stat->st_dev, stat->st_ino, stat->st_size, stat->st_mtime,
                     stat->st_ctim.tv_sec, stat->st_ctim.tv_nsec);
}

bool IsUpToDate(const Toolchain& toolchain) {
  return std::ranges::all_of(toolchain.witnesses(), [](const Toolchain::Witness& witness) {
    return Stamp(witness) == witness.stamp();
  });
}

}  // namespace kerncache::cc
