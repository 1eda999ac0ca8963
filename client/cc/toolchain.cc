#include "client/cc/toolchain.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cc/files.h"
#include "client/cc/memos.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "common/text.h"
#include "common/version.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// These differ from one call to the next, and no compiler reads them.
constexpr std::string_view kIgnoredVariables[] = {
    "KERNCACHE_", "MAKEFLAGS=", "OLDPWD=", "PWD=", "SHLVL=", "_="};
// Their flags are among the probe's own.
constexpr std::string_view kParsedVariables[] = {"NVCC_APPEND_FLAGS=", "NVCC_PREPEND_FLAGS="};
constexpr std::string_view kLanguageVariables[] = {"LANGUAGE=", "LC_ALL="};
// Wrappers that may be installed under a compiler's name.
constexpr std::string_view kLaunchers[] = {"ccache", "distcc", "icecc", "sccache"};
// The compiler's list of directories does not say where the system's begin. So the probe puts this
// one, which has no headers, in front of them.
constexpr char kSystemMark[] = "/dev";

void EraseVariables(Words& environment, std::span<const std::string_view> starts) {
  std::erase_if(environment, [&](const std::string& variable) {
    return std::ranges::any_of(starts, [&](auto start) { return variable.starts_with(start); });
  });
}

// A directory's own times change with each file that is added, which does not matter here.
std::string Stamp(const std::string& path) {
  const std::optional<Stat> stat = StatOf(path);
  if (!stat) return "";
  if (S_ISDIR(stat->st_mode)) return fmt::format("{} {}", stat->st_dev, stat->st_ino);
  return fmt::format("{} {} {} {} {}.{}", stat->st_dev, stat->st_ino, stat->st_size, stat->st_mtime,
                     stat->st_ctim.tv_sec, stat->st_ctim.tv_nsec);
}

// The first word of a command that a driver has printed.
std::string ProgramOf(std::string_view line) {
  std::string program;
  bool quoted = false;
  for (const char c : line) {
    if (c == ' ' && !quoted && !program.empty()) break;
    if (c == '"') quoted = !quoted;
    if (c != '"' && (c != ' ' || quoted)) program += c;
  }
  return program;
}

// One run of the compiler with -v, and what follows from it.
class Probe {
 public:
  explicit Probe(const Compile* compile) : compile_(*compile), path_(Variable("PATH")) {}

  absl::StatusOr<Toolchain> Run() {
    KC_RETURN_IF_ERROR(AddProgram(compile_.compiler));
    KC_ASSIGN_OR_RETURN(const TemporaryFile source, TemporaryFile::Create(compile_.probe_suffix));
    Words command = {compile_.compiler, "-E", "-v"};
    for (const std::string& flag : Words{"-v", "-dM", "-isystem", kSystemMark}) {
      command.push_back(compile_.is_nvcc ? "-Xcompiler=" + flag : flag);
    }
    command.insert(command.end(), compile_.probe_flags.begin(), compile_.probe_flags.end());
    command.push_back(source.path());
    Words environment = Environment();
    EraseVariables(environment, kParsedVariables);
    EraseVariables(environment, kLanguageVariables);
    environment.push_back("LC_ALL=C");
    KC_ASSIGN_OR_RETURN(const ProcessResult result, Capture(command, environment));
    if (result.status != 0) return absl::UnimplementedError("the compiler refuses its flags");

    lines_ = absl::StrSplit(result.standard_error, '\n');
    if (compile_.is_nvcc) KC_RETURN_IF_ERROR(ReadNvcc(result.standard_output));
    KC_RETURN_IF_ERROR(ReadHost(result.standard_output));
    KC_RETURN_IF_ERROR(ReadSearchPath());
    (*toolchain_.mutable_identity())["programs"] = HexDigest(programs_);
    return std::move(toolchain_);
  }

  // Whether one of the programs is a script. Its behaviour can change without its file changing, so
  // the result must not be cached.
  bool found_script() const { return found_script_; }

 private:
  absl::Status ReadNvcc(const std::string& macros) {
    std::map<std::string, std::string> variables;
    std::string host;
    for (const std::string& line : lines_) {
      if (!line.starts_with("#$ ")) continue;
      const size_t end = line.find_first_of("= ", 3);
      if (end != line.npos && line[end] == '=') {
        variables[line.substr(3, end - 3)] = line.substr(end + 1);
      } else if (host.empty()) {
        host = ProgramOf(line.substr(3));
      }
    }
    if (host.empty()) return absl::UnimplementedError("nvcc does not name the host's compiler");
    if (variables.contains("PATH")) path_ = variables["PATH"];
    for (const std::string& name : Words{host, "cudafe++", "fatbinary", "ptxas"}) {
      KC_RETURN_IF_ERROR(AddProgram(name));
    }
    const std::string& cicc = variables["CICC_PATH"];
    KC_RETURN_IF_ERROR(AddProgram(cicc.empty() ? "cicc" : Join(cicc, "cicc")));
    AddFile(Join(variables["NVVMIR_LIBRARY_DIR"], "libdevice.10.bc"));
    AddFile(Join(variables["_HERE_"], "nvcc.profile"));

    auto& identity = *toolchain_.mutable_identity();
    identity["nvcc"] =
        fmt::format("{}.{}.{}", Macro(macros, "__CUDACC_VER_MAJOR__"),
                    Macro(macros, "__CUDACC_VER_MINOR__"), Macro(macros, "__CUDACC_VER_BUILD__"));
    identity["architectures"] = Macro(macros, "__CUDA_ARCH_LIST__");
    if (identity["architectures"].empty()) {
      return absl::UnimplementedError("nvcc does not list its architectures");
    }
    // nvcc adds these to its tools' flags. Its profile can set them, and so can the environment.
    for (const char* name : {"CUDAFE_FLAGS", "NVVM_FLAGS", "OCG_FLAGS", "PTXAS_FLAGS"}) {
      const std::string flags = Variable(name) + variables[name];
      if (flags.find_first_not_of(' ') != flags.npos) identity[name] = Printable(flags);
    }
    if (!Variable("NV_NVVM_VERSION").empty()) {
      identity["NV_NVVM_VERSION"] = Printable(Variable("NV_NVVM_VERSION"));
    }
    return absl::OkStatus();
  }

  absl::Status ReadHost(const std::string& macros) {
    const auto version = std::ranges::find_if(lines_, [](const std::string& line) {
      return line.starts_with("gcc version ") || line.find("clang version ") != line.npos;
    });
    const auto front_end = std::ranges::find_if(lines_, [](const std::string& line) {
      return line.starts_with(' ') && line.find(" -E ") != line.npos;
    });
    if (version == lines_.end() || front_end == lines_.end()) {
      return absl::UnimplementedError("the compiler is neither GCC nor Clang");
    }
    toolchain_.set_is_clang(!version->starts_with("gcc"));
    const std::string program = ProgramOf(*front_end);
    KC_RETURN_IF_ERROR(AddProgram(program));
    Watch(Join(DirectoryOf(program), "specs"));
    KC_RETURN_IF_ERROR(AddProgram("as"));

    // These show what `native` stands for, and the flags that a script or a specs file has added.
    Words target = absl::StrSplit(*front_end, ' ');
    std::erase_if(target, [](const std::string& word) {
      const bool is_flag = word.starts_with("-m") || word.starts_with("-f") ||
                           word.starts_with("-O") || word.starts_with('+');
      return !is_flag || word.find('/') != word.npos;
    });
    // GCC's order of macros depends on the name of the probe's file.
    Words definitions = absl::StrSplit(macros, '\n');
    std::ranges::sort(definitions);
    auto& identity = *toolchain_.mutable_identity();
    identity["compiler"] = Printable(version->substr(0, version->find_last_not_of(' ') + 1));
    identity["target"] = HexDigest(absl::StrJoin(target, " ") + absl::StrJoin(definitions, "\n"));
    return absl::OkStatus();
  }

  absl::Status ReadSearchPath() {
    const auto quoted = std::ranges::find(lines_, "#include \"...\" search starts here:");
    const auto end = std::find(quoted, lines_.end(), "End of search list.");
    if (end == lines_.end()) return absl::UnimplementedError("the compiler lists no search path");
    // One that is left out now may exist later, or cease to be another's duplicate.
    for (const std::string& line : lines_) {
      if (!line.starts_with("ignoring ") || !line.ends_with('"')) continue;
      const size_t start = line.find('"') + 1;
      Watch(line.substr(start, line.size() - 1 - start));
    }
    bool system = false;
    for (auto line = quoted + 1; line != end; ++line) {
      if (!line->starts_with(' ')) {
        toolchain_.set_first_for_angled(toolchain_.directories_size());
      } else if (line->substr(1) == kSystemMark) {
        system = true;
      } else {
        Toolchain::Directory& directory = *toolchain_.add_directories();
        directory.set_path(line->substr(1));
        directory.set_system(system);
        Watch(directory.path());
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddProgram(const std::string& name) {
    const Words candidates = ProgramCandidates(name, path_);
    std::ranges::for_each(candidates, [&](const std::string& path) { Watch(path); });
    const std::string& path = candidates.back();
    std::error_code ignored;
    const std::string real_name = std::filesystem::canonical(path, ignored).filename();
    if (std::ranges::count(kLaunchers, real_name) > 0) {
      return absl::UnimplementedError(fmt::format("{} stands in for the compiler", real_name));
    }
    std::string start(2, '\0');
    std::ifstream(path).read(start.data(), 2);
    if (start == "#!") {
      found_script_ = true;
      std::string script;
      KC_RETURN_IF_ERROR(ReadFile(path, script));
      programs_ += Digest(script);
    }
    AddSize(path);
    return absl::OkStatus();
  }

  void AddFile(const std::string& path) {
    Watch(path);
    AddSize(path);
  }

  // With the versions, sizes tell builds apart. Unlike times, they survive an installation.
  void AddSize(const std::string& path) {
    const std::optional<Stat> stat = StatOf(path);
    programs_ += fmt::format("{} ", stat ? stat->st_size : 0);
  }

  void Watch(const std::string& path) {
    if (std::ranges::count(toolchain_.witnesses(), path, &Toolchain::Witness::path) > 0) return;
    Toolchain::Witness& witness = *toolchain_.add_witnesses();
    witness.set_path(path);
    witness.set_stamp(Stamp(path));
  }

  static std::string Macro(std::string_view macros, std::string_view name) {
    const std::string start = fmt::format("#define {} ", name);
    const size_t found = macros.find(start);
    if (found == macros.npos) return "";
    macros.remove_prefix(found + start.size());
    return Printable(macros.substr(0, macros.find('\n')));
  }

  const Compile& compile_;
  std::string path_;
  Words lines_;
  std::string programs_;
  bool found_script_ = false;
  Toolchain toolchain_;
};

// Any variable may matter to some compiler. After a boot, `native` may mean another machine.
std::string ProbeDigest(const Compile& compile) {
  Words parts = Environment();
  EraseVariables(parts, kIgnoredVariables);
  std::ranges::sort(parts);
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), parts.emplace_back());
  parts.insert(parts.end(), {kVersion, compile.compiler, compile.probe_suffix});
  parts.insert(parts.end(), compile.probe_flags.begin(), compile.probe_flags.end());
  return HexDigest(absl::StrJoin(parts, absl::string_view("\0", 1)));
}

// There are only 256 names, so that old memos need no clearing away.
std::string MemoOf(const std::string& question) { return "compiler-" + question.substr(0, 2); }

}  // namespace

std::optional<Toolchain> RecallToolchain(const Compile& compile) {
  const std::string question = ProbeDigest(compile);
  Toolchain known;
  const bool holds = known.ParseFromString(ReadMemo(MemoOf(question)).value_or("")) &&
                     known.question() == question && IsUpToDate(known);
  return holds ? std::optional(std::move(known)) : std::nullopt;
}

absl::StatusOr<Toolchain> FindToolchain(const Compile& compile) {
  if (std::optional<Toolchain> known = RecallToolchain(compile)) return *std::move(known);
  Probe probe(&compile);
  KC_ASSIGN_OR_RETURN(Toolchain toolchain, probe.Run());
  toolchain.set_question(ProbeDigest(compile));
  if (!probe.found_script()) WriteMemo(MemoOf(toolchain.question()), toolchain.SerializeAsString());
  return toolchain;
}

bool IsUpToDate(const Toolchain& toolchain) {
  return std::ranges::all_of(toolchain.witnesses(), [](const Toolchain::Witness& witness) {
    return Stamp(witness.path()) == witness.stamp();
  });
}

}  // namespace kerncache::cc
