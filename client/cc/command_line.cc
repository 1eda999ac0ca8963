#include "client/cc/command_line.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cc/depfile.h"
#include "client/cc/files.h"
#include "client/cc/flags.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// Each makes the compiler write another file, or edits its command line.
constexpr const char* kRefusedVariables[] = {"CCC_OVERRIDE_OPTIONS", "DEPENDENCIES_OUTPUT",
                                             "GCC_COMPARE_DEBUG", "SUNPRO_DEPENDENCIES"};

template <typename... Parts>
absl::Status Uncacheable(fmt::format_string<Parts...> reason, Parts&&... parts) {
  return absl::UnimplementedError(fmt::format(reason, std::forward<Parts>(parts)...));
}

// Names such as g++, clang++-14 and x86_64-conda-linux-gnu-cc.
bool IsHostCompiler(std::string_view name) {
  const Words parts = absl::StrSplit(AbslView(name), absl::ByAnyChar("-."));
  return std::ranges::any_of(parts, [](const std::string& part) {
    return part == "g++" || part == "gcc" || part == "c++" || part == "cc" || part == "clang++" ||
           part == "clang";
  });
}

// Splits at spaces outside double quotes, as nvcc does with its variables and options files.
absl::StatusOr<Words> SplitOptions(std::string_view text, std::string_view origin) {
  if (text.find_first_of("\\'") != text.npos) return Uncacheable("{} has escapes", origin);
  Words words(1);
  bool quoted = false;
  for (const char c : text) {
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted || !absl::ascii_isspace(c)) {
      words.back() += c;
    } else {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

class CommandParser {
 public:
  // Where words come from. Only those of the command itself can be taken out of it.
  enum class Origin { kCommand, kIndirect, kHostFlags };

  explicit CommandParser(Compile* compile) : compile_(*compile) {}

  absl::Status Parse(std::span<const std::string> words, Origin origin) {
    while (!words.empty()) {
      KC_ASSIGN_OR_RETURN(const size_t size, ParseOne(words, origin));
      words = words.subspan(size);
    }
    return absl::OkStatus();
  }

  absl::Status ParseVariable(const char* name) {
    KC_ASSIGN_OR_RETURN(const Words words, SplitOptions(Variable(name), name));
    // Neither the key's fields nor the reason for a bypass may show the variable's value.
    Words earlier = std::exchange(compile_.settings, {});
    if (!Parse(words, Origin::kIndirect).ok()) {
      return Uncacheable("{} has a flag that is not cached", name);
    }
    if (!compile_.settings.empty()) {
      const std::string flags = absl::StrJoin(compile_.settings, absl::string_view("\0", 1));
      earlier.push_back(fmt::format("${}:{}", name, DigestOfSecret(flags)));
    }
    compile_.settings = std::move(earlier);
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (!makes_object_ && !compile_.makes_cubin) return Uncacheable("it has neither -c nor -cubin");
    if (inputs_.size() != 1) return Uncacheable("it has {} sources, not one", inputs_.size());
    compile_.source = inputs_.front();
    KC_RETURN_IF_ERROR(FindLanguage());
    if (compile_.output.empty()) {
      compile_.output = std::filesystem::path(compile_.source)
                            .filename()
                            .replace_extension(compile_.makes_cubin ? ".cubin" : ".o");
    }
    DepfileRequest& depfile = compile_.depfile;
    if (wants_depfile_) {
      if (depfile.path.empty()) {
        depfile.path = std::filesystem::path(compile_.output).replace_extension(".d");
      }
      if (depfile.targets.empty()) depfile.targets = EscapeForMake(compile_.output);
      KC_RETURN_IF_ERROR(CheckReplaceable(depfile.path));
    } else if (!depfile.path.empty() || !depfile.targets.empty() || depfile.with_phony_targets) {
      return Uncacheable("it has flags for a depfile, but neither -MD nor -MMD");
    }
    const std::optional<Stat> source = StatOf(compile_.source);
    const std::optional<Stat> output = StatOf(compile_.output);
    if (source && output && IdOf(*source) == IdOf(*output)) {
      return Uncacheable("its output is its source");
    }
    return CheckReplaceable(compile_.output);
  }

 private:
  // Returns how many words it took.
  absl::StatusOr<size_t> ParseOne(std::span<const std::string> words, Origin origin) {
    const std::string& word = words.front();
    if (!word.starts_with('-') && !word.starts_with('@') && origin == Origin::kCommand) {
      inputs_.push_back(word);
      compile_.command.push_back(word);
      return 1;
    }
    const bool for_nvcc = compile_.is_nvcc && origin != Origin::kHostFlags;
    std::optional<Flag> flag = for_nvcc ? ReadNvccFlag(words) : ReadHostFlag(words);
    if (!flag && for_nvcc && word.size() > 2 &&
        std::string_view("Wfgmp").find(word[1]) != word.npos) {
      flag = ReadHostFlag(words);  // nvcc passes it on, if it has been told to.
    }
    if (!flag) return Uncacheable("the flag {} is not known", Quote(word));

    const std::span<const std::string> written = words.first(flag->size);
    // nvcc hands its flags to a shell, which would look up variables.
    if (compile_.is_nvcc && written.back().find_first_of("$`") != word.npos) {
      return Uncacheable("the flag {} is for a shell to expand", Quote(written.back()));
    }
    if (TakeDepfileFlag(*flag)) {
      if (origin != Origin::kCommand) return Uncacheable("{} is given indirectly", flag->name);
      return flag->size;
    }
    if (origin == Origin::kCommand) Append(written, compile_.command);
    KC_RETURN_IF_ERROR(Take(*flag, written, origin));
    return flag->size;
  }

  bool TakeDepfileFlag(const Flag& flag) {
    DepfileRequest& depfile = compile_.depfile;
    switch (flag.role) {
      case Role::kAllHeaders:
      case Role::kUserHeaders:
        wants_depfile_ = true;
        depfile.with_system_headers = flag.role == Role::kAllHeaders;
        return true;
      case Role::kDepfile:
        depfile.path = flag.value;
        return true;
      case Role::kTarget:
      case Role::kQuotedTarget:
        if (!depfile.targets.empty()) depfile.targets += ' ';
        depfile.targets += flag.role == Role::kTarget ? flag.value : EscapeForMake(flag.value);
        return true;
      case Role::kPhonyTargets:
        return depfile.with_phony_targets = true;
      default:
        return false;
    }
  }

  absl::Status Take(const Flag& flag, std::span<const std::string> written, Origin origin) {
    const bool is_nested = origin == Origin::kHostFlags;
    const auto probe = [&] {
      for (const std::string& word : written) {
        compile_.probe_flags.push_back(is_nested ? "-Xcompiler=" + word : word);
      }
    };
    const auto count = [&](std::string_view value) {
      compile_.is_relocatable |= MakesRelocatable(flag);
      const std::string_view separator = value.empty() || flag.name.size() == 2 ? "" : "=";
      compile_.settings.push_back(
          fmt::format("{}{}{}{}", is_nested ? "-Xcompiler=" : "", flag.name, separator, value));
    };
    switch (flag.role) {
      case Role::kSetting:
        probe();
        count(flag.value);
        return absl::OkStatus();
      case Role::kLocation:
        probe();
        return absl::OkStatus();
      case Role::kDefinition:
        count(flag.value);
        compile_.definitions.emplace_back(flag.value);
        return absl::OkStatus();
      case Role::kForced:
        for (const std::string& file : Items(flag.value, ",")) {
          count(file.starts_with('/') ? Join("...", BaseName(file)) : file);
          compile_.forced.push_back(file);
        }
        return absl::OkStatus();
      default:
        if (is_nested) return Uncacheable("{} is given to the host's compiler", flag.name);
    }
    switch (flag.role) {
      case Role::kHostFlags:
        return Parse(Items(flag.value, ", "), Origin::kHostFlags);
      case Role::kOptionsFile:
        return ParseOptionsFile(std::string(flag.value), origin);
      case Role::kOutput:
        if (!compile_.output.empty()) return Uncacheable("it names two outputs");
        compile_.output = flag.value;
        return absl::OkStatus();
      case Role::kLanguage:
        // The host's compiler applies it only to the sources that follow.
        if (compile_.is_nvcc || inputs_.empty()) language_ = flag.value;
        return absl::OkStatus();
      case Role::kToolFlags:
        if (!std::ranges::all_of(Items(flag.value, ", "), IsKnownToolFlag)) {
          return Uncacheable("the flag {} of {} is not known", Quote(flag.value), flag.name);
        }
        break;
      default:
        (flag.role == Role::kCubin ? compile_.makes_cubin : makes_object_) = true;
    }
    count(flag.value);
    return absl::OkStatus();
  }

  absl::Status ParseOptionsFile(const std::string& path, Origin origin) {
    if (origin != Origin::kCommand) return Uncacheable("an options file is given indirectly");
    compile_.options_files.push_back(path);
    std::string text;
    KC_RETURN_IF_ERROR(ReadFile(path, text));
    KC_ASSIGN_OR_RETURN(const Words words, SplitOptions(text, "an options file"));
    return Parse(words, Origin::kIndirect);
  }

  absl::Status FindLanguage() {
    const std::string suffix = std::filesystem::path(compile_.source).extension();
    const std::string language = language_.empty() ? suffix : language_;
    compile_.is_cuda = compile_.is_nvcc && (language == ".cu" || language == "cu");
    const Words cpp = {".C", ".c++", ".cc", ".cpp", ".cxx", "c++"};
    if (language == ".c" || language == "c") {
      compile_.probe_suffix = ".c";
    } else if (compile_.is_cuda || std::ranges::count(cpp, language) > 0) {
      compile_.probe_suffix = ".cpp";
    } else {
      return Uncacheable("its source is not C, C++ or CUDA");
    }
    // g++ takes a .c file for C++, and gcc does not. The probe shows which it is.
    if (!language_.empty()) {
      Append(Words{"-x", compile_.is_cuda ? "c++" : language_}, compile_.probe_flags);
    }
    if (compile_.is_cuda) compile_.settings.push_back("-x=cu");
    return absl::OkStatus();
  }

  // A hit renames a new file into place, which is not the same for a link or a device.
  static absl::Status CheckReplaceable(const std::string& path) {
    Stat status;
    if (path == "-" || (lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))) {
      return Uncacheable("an output is not a plain file");
    }
    return absl::OkStatus();
  }

  // nvcc takes a list wherever the host's compiler takes one value.
  Words Items(std::string_view value, const char* separators) const {
    if (!compile_.is_nvcc) return {std::string(value)};
    Words items = absl::StrSplit(AbslView(value), absl::ByAnyChar(separators), absl::SkipEmpty());
    // PyTorch quotes -fPIC once more, for the shell that nvcc runs.
    for (std::string& compile_key : items)
      std::erase_if(compile_key, [](char c) { return c == '\'' || c == '"'; });
    return items;
  }

  static void Append(std::span<const std::string> words, Words& to) {
    to.insert(to.end(), words.begin(), words.end());
  }

  Compile& compile_;
  Words inputs_;
  std::string language_;
  bool makes_object_ = false;
  bool wants_depfile_ = false;
};

}  // namespace

absl::StatusOr<Compile> ParseCompile(const Words& command) {
  Compile compile{.compiler = command.front(), .command = {command.front()}};
  const std::string_view name = BaseName(compile.compiler);
  compile.is_nvcc = name.find("nvcc") != name.npos;
  if (!compile.is_nvcc && !IsHostCompiler(name)) {
    return Uncacheable("{} is not nvcc, g++ or clang++", Quote(name));
  }
  for (const char* variable : kRefusedVariables) {
    if (!Variable(variable).empty()) return Uncacheable("{} is set", variable);
  }
  CommandParser parser(&compile);
  if (compile.is_nvcc) KC_RETURN_IF_ERROR(parser.ParseVariable("NVCC_PREPEND_FLAGS"));
  KC_RETURN_IF_ERROR(parser.Parse(std::span(command).subspan(1), CommandParser::Origin::kCommand));
  if (compile.is_nvcc) KC_RETURN_IF_ERROR(parser.ParseVariable("NVCC_APPEND_FLAGS"));
  KC_RETURN_IF_ERROR(parser.Finish());
  return compile;
}

}  // namespace kerncache::cc
