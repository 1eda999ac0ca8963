#include "client/cli/job.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_split.h"
#include "client/cli/output.h"
#include "client/cli/subprocess.h"
#include "client/cpp/settings.h"
#include "common/run.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

// These run the rest of their command line in the environment that they were given. Others, such
// as `uv run` and `docker run`, bring a Python of their own.
constexpr std::string_view kTransparentLaunchers[] = {
    "env",     "mpiexec", "mpirun", "ncu",    "nice", "nohup",   "nsys",
    "numactl", "setsid",  "srun",   "stdbuf", "time", "taskset", "timeout"};

// Looks for a submodule too, since a checkout named kerncache in the current directory would pass
// for the package.
constexpr char kPackageCheck[] =
    "from importlib.util import find_spec as f; "
    "print('lacks' * (not (f('kerncache') and f('kerncache.v1'))))";

std::string FileName(const std::string& word) { return std::filesystem::path(word).filename(); }

bool IsPython(const std::string& word) {
  const std::string name = FileName(word);
  return name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == name.npos;
}

std::filesystem::path FindProgram(const std::string& word) {
  if (word.find('/') != std::string::npos) return word;
  const std::vector<std::string> directories = absl::StrSplit(Variable("PATH"), ':');
  for (const std::filesystem::path directory : directories) {
    if (access((directory / word).c_str(), X_OK) == 0) return directory / word;
  }
  return {};
}

// The Python that a word names, itself or in the first line of a script such as torchrun, or "".
std::string PythonOf(const std::string& word) {
  if (IsPython(word)) return word;
  const std::filesystem::path path = FindProgram(word);
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return "";
  char line[256] = {};
  std::ifstream(path).getline(line, sizeof(line));
  if (!std::string_view(line).starts_with("#!")) return "";
  const std::vector<std::string> parts = absl::StrSplit(line + 2, ' ', absl::SkipEmpty());
  const auto python = std::ranges::find_if(parts, IsPython);
  return python == parts.end() ? "" : *python;
}

std::string PythonOfJob(const std::vector<std::string>& words) {
  if (std::ranges::count(kTransparentLaunchers, FileName(words.front())) == 0) {
    return PythonOf(words.front());
  }
  for (const std::string& word : words) {
    if (word.starts_with("PATH=") || word.starts_with("PYTHONPATH=")) break;
    if (std::string python = PythonOf(word); !python.empty()) return python;
  }
  return "";
}

}  // namespace

std::string ScriptName(const std::vector<std::string>& words) {
  std::string name = FileName(words.front());
  bool lacks_script = IsPython(words.front());
  for (size_t i = 0; i < words.size() && words[i] != "-c"; ++i) {
    if (words[i].ends_with(".py") || words[i].ends_with(".sh")) {
      name = FileName(words[i]);
      break;
    }
    if (i == 0) continue;
    // A script may yet follow a launcher's name, as in `python -m torch.distributed.run x.py`.
    const std::string& option = words[i - 1];
    const bool is_operand = !words[i].starts_with('-') && option != "-W" && option != "-X";
    if (option == "-m" || (lacks_script && is_operand)) {
      name = FileName(words[i]);
      lacks_script = false;
    }
  }
  return name.empty() ? "job" : FitText(name, kMaxLabelSize);
}

void WarnOfMissingPackage(const std::vector<std::string>& words) {
  const std::string python = PythonOfJob(words);
  if (python.empty()) return;
  const absl::StatusOr<Outcome> check = RunProgram({python, "-c", kPackageCheck}, absl::Seconds(5));
  if (check.ok() && check->output.ends_with("lacks\n")) {
    Warn(
        fmt::format("{0} lacks the kerncache package, so nothing will be cached; install it there "
                    "with `{0} -m pip install`",
                    Printable(python)));
  }
}

}  // namespace kerncache::cli
