#include "client/cc/probe.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cc/files.h"
#include "client/cc/programs.h"
#include "client/cc/toolchain.h"
#include "client/cc/tracer.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

using Part = Toolchain::Part;

// The compiler's list of directories does not say where the system's begin. So the probe puts this
// one, which has no headers, in front of them.
constexpr char kSystemMark[] = "/dev";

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
    KC_RETURN_IF_ERROR(programs_.AddProgram(compile_.compiler, path_, Part::OTHER).status());
    KC_ASSIGN_OR_RETURN(const TemporaryFile source, TemporaryFile::Create(compile_.probe_suffix));
    Words command = {compile_.compiler, "-E", "-v"};
    for (const std::string& flag : Words{"-v", "-dM", "-isystem", kSystemMark}) {
      command.push_back(compile_.is_nvcc ? "-Xcompiler=" + flag : flag);
    }
    command.insert(command.end(), compile_.probe_flags.begin(), compile_.probe_flags.end());
    command.push_back(source.path());
    // The flags in nvcc's variables are among the probe's own.
    Words environment =
        Environment({"NVCC_APPEND_FLAGS=", "NVCC_PREPEND_FLAGS=", "LANGUAGE=", "LC_ALL="});
    environment.push_back("LC_ALL=C");
    KC_ASSIGN_OR_RETURN(const TracedRun run, RunTraced(command, environment));
    if (run.trace.status() != 0) return absl::UnimplementedError("the compiler refuses its flags");

    lines_ = absl::StrSplit(run.standard_error, '\n');
    if (compile_.is_nvcc) KC_RETURN_IF_ERROR(ReadNvcc(run.standard_output));
    KC_ASSIGN_OR_RETURN(const std::string preprocessor, ReadHost(run.standard_output));
    KC_RETURN_IF_ERROR(programs_.AddCompiler(run.trace, source.path(), preprocessor));
    if (!toolchain_.is_clang()) KC_RETURN_IF_ERROR(AddAssembler(environment));
    if (PassedOnSignal() != 0) return absl::CancelledError("it was interrupted");
    KC_RETURN_IF_ERROR(ReadSearchPath());
    (*toolchain_.mutable_identity())["programs"] = programs_.digest();
    if (!programs_.has_front()) RememberToolchain(compile_, toolchain_);
    return std::move(toolchain_);
  }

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
    // A program that appears earlier on the path leaves no trace, since exec does the search.
    KC_RETURN_IF_ERROR(programs_.AddProgram(host, path_, Part::OTHER).status());
    const std::string& cicc = variables["CICC_PATH"];
    for (const std::string& name :
         Words{"cudafe++", "fatbinary", "ptxas", cicc.empty() ? "cicc" : Join(cicc, "cicc")}) {
      KC_RETURN_IF_ERROR(programs_.AddProgram(name, path_, Part::TOOL).status());
    }
    KC_RETURN_IF_ERROR(
        programs_.AddFile(Join(variables["NVVMIR_LIBRARY_DIR"], "libdevice.10.bc"), Part::OTHER));

    auto& identity = *toolchain_.mutable_identity();
    identity["nvcc"] =
        fmt::format("{}.{}.{}", Macro(macros, "__CUDACC_VER_MAJOR__"),
                    Macro(macros, "__CUDACC_VER_MINOR__"), Macro(macros, "__CUDACC_VER_BUILD__"));
    identity["architectures"] = Macro(macros, "__CUDA_ARCH_LIST__");
    if (identity["architectures"].empty()) {
      return absl::UnimplementedError("nvcc does not list its architectures");
    }
    return absl::OkStatus();
  }

  // Returns the path of the preprocessor.
  absl::StatusOr<std::string> ReadHost(const std::string& macros) {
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

    // These show what `native` stands for, and the flags that a specs file has added.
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
    // A hit repeats its maker's warnings, so those about flags must be the same.
    for (const std::string& line : lines_) {
      // With -v, GCC has this line in place of its warning.
      const bool stands_for_warning =
          line.starts_with("ignoring nonexistent") && Contains(*front_end, "missing-include-dirs");
      if (stands_for_warning || Contains(line, "warning:")) target.push_back(line);
    }
    identity["target"] = HexDigest(absl::StrJoin(target, " ") + absl::StrJoin(definitions, "\n"));
    return ProgramOf(*front_end);
  }

  // GCC looks in its own directories first. The assembler's libraries do most of its work.
  absl::Status AddAssembler(const Words& environment) {
    constexpr std::string_view kStart = "COMPILER_PATH=";
    std::string path = path_;
    for (const std::string& line : lines_) {
      if (line.starts_with(kStart)) path = line.substr(kStart.size()) + ":" + path_;
    }
    KC_ASSIGN_OR_RETURN(const std::string assembler, programs_.AddProgram("as", path, Part::TOOL));
    const absl::StatusOr<TracedRun> run = RunTraced({assembler, "--version"}, environment);
    return run.ok() ? programs_.AddTrace(run->trace, "") : absl::OkStatus();
  }

  absl::Status ReadSearchPath() {
    const auto quoted = std::ranges::find(lines_, "#include \"...\" search starts here:");
    const auto end = std::find(quoted, lines_.end(), "End of search list.");
    if (end == lines_.end()) return absl::UnimplementedError("the compiler lists no search path");
    // One that is left out now may exist later, or cease to be another's duplicate.
    for (const std::string& line : lines_) {
      if (!line.starts_with("ignoring ") || !line.ends_with('"')) continue;
      const size_t start = line.find('"') + 1;
      programs_.Watch(line.substr(start, line.size() - 1 - start));
    }
    const std::string named = absl::StrJoin(compile_.probe_flags, " ") + Variable("CPATH") +
                              Variable("C_INCLUDE_PATH") + Variable("CPLUS_INCLUDE_PATH");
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
        directory.set_built_in(directory.path().starts_with('/') &&
                               !Contains(named, directory.path()));
        programs_.Watch(directory.path());
      }
    }
    return absl::OkStatus();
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
  Toolchain toolchain_;
  Programs programs_{&toolchain_};
};

}  // namespace

absl::StatusOr<Toolchain> FindToolchain(const Compile& compile) {
  if (std::optional<Toolchain> known = RecallToolchain(compile)) return *std::move(known);
  return Probe(&compile).Run();
}

}  // namespace kerncache::cc
