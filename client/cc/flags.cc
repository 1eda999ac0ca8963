#include "client/cc/flags.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/status.h"

namespace kerncache::cc {
namespace {

enum class Value {
  kNone,
  kAfterEquals,  // "-name VALUE" or "-name=VALUE"
  kAttached,     // Those, or "-nameVALUE"
};

struct FlagRule {
  Role role;
  Value value;
  std::string_view names;  // Separated by spaces, as are the lists below.
};

constexpr FlagRule kHostRules[] = {
    {Role::kObject, Value::kNone, "-c"},
    {Role::kAllHeaders, Value::kNone, "-MD"},
    {Role::kUserHeaders, Value::kNone, "-MMD"},
    {Role::kPhonyTargets, Value::kNone, "-MP"},
    {Role::kSetting, Value::kNone,
     "-ansi -nostdinc -nostdinc++ -nostdlib -pedantic -pedantic-errors -pipe -pthread -rdynamic "
     "-shared -static -static-libgcc -static-libstdc++ -w -Qunused-arguments"},
    {Role::kSetting, Value::kAfterEquals, "--param --std -std -stdlib --target -target"},
    {Role::kLocation, Value::kAfterEquals, "--gcc-toolchain --sysroot"},
    {Role::kForced, Value::kAfterEquals, "-include"},
    {Role::kLocation, Value::kAttached, "-I -L -idirafter -iquote -isysroot -isystem"},
    {Role::kDefinition, Value::kAttached, "-D -U -Wp,-D -Wp,-U"},
    {Role::kSetting, Value::kAttached, "-l"},
    {Role::kLanguage, Value::kAttached, "-x"},
    {Role::kOutput, Value::kAttached, "-o"},
    {Role::kDepfile, Value::kAttached, "-MF"},
    {Role::kTarget, Value::kAttached, "-MT"},
    {Role::kQuotedTarget, Value::kAttached, "-MQ"},
};

// The host's families of flags are too large to list. These starts mark their exceptions.
constexpr std::string_view kHostFamilies = "-O -W -f -g -m";
constexpr std::string_view kHostExceptions =
    "-Wa, -Wp, -fauto-profile -fbranch-probabilities -fcallgraph -fcompare-debug -fcondition-cov "
    "-fcoverage -fcs-profile -fcxx-modules -fdeps -fdiagnostics-add -fdiagnostics-format "
    "-fdiagnostics-set -fdirectives-only -fdriver-only -fdump -ffixit -fimplicit-module "
    "-fmemory-profile -fmodule -fopt-info -fpath-cov -fpch -fplugin -fpreprocessed -fproc-stat "
    "-fprofile -frewrite -fsave -fstack-usage -fsyntax-only -ftest-coverage -ftime -ftrigraphs "
    "-gen -gmodules -gsplit-dwarf -mllvm -module";
// The value of any other -f flag may be a file's name.
constexpr std::string_view kHostFlagsWithValues =
    "-fabi-version -falign- -fbracket-depth -fcf-protection -fconstexpr- -fdebug-prefix-map "
    "-fdenormal-fp-math -fdiagnostics- -ferror-limit -fexcess-precision -ffile-prefix-map -ffp- "
    "-finline-limit -flto -fmacro- -fmax-errors -fmessage-length -fno-sanitize= -fopenmp "
    "-fno-sanitize-recover -fpack-struct -frandom-seed -fsanitize= -fsanitize-recover "
    "-fsanitize-trap -fsimd-cost-model -fstrict-flex-arrays -ftemplate- -ftls-model "
    "-ftrack-macro-expansion -ftree- -ftrivial-auto-var-init -fuse-ld -fveclib -fvect-cost-model "
    "-fvisibility -fzero-call-used-regs";

constexpr FlagRule kNvccRules[] = {
    {Role::kObject, Value::kNone, "-c --compile -dc --device-c -dw --device-w"},
    {Role::kCubin, Value::kNone, "-cubin --cubin"},
    {Role::kAllHeaders, Value::kNone, "-MD --generate-dependencies-with-compile"},
    {Role::kUserHeaders, Value::kNone, "-MMD --generate-nonsystem-dependencies-with-compile"},
    {Role::kPhonyTargets, Value::kNone, "-MP --generate-dependency-targets"},
    {Role::kSetting, Value::kNone,
     "-allow-unsupported-compiler --allow-unsupported-compiler -g --debug -G --device-debug "
     "-lineinfo --generate-line-info -dlto --dlink-time-opt -noeh --no-exceptions -shared --shared "
     "-expt-relaxed-constexpr --expt-relaxed-constexpr -extended-lambda --extended-lambda "
     "-expt-extended-lambda --expt-extended-lambda -m64 --m64 -forward-unknown-to-host-compiler "
     "--forward-unknown-to-host-compiler -forward-unknown-opts --forward-unknown-opts "
     "-use_fast_math --use_fast_math -extra-device-vectorization --extra-device-vectorization -w "
     "--disable-warnings -restrict --restrict -Wreorder --Wreorder -Wno-deprecated-declarations "
     "--Wno-deprecated-declarations -Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets "
     "-Wext-lambda-captures-this --Wext-lambda-captures-this -res-usage --resource-usage "
     "-no-compress --no-compress -err-no --display-error-number -src-in-ptx --source-in-ptx "
     "-keep-device-functions --keep-device-functions"},
    {Role::kSetting, Value::kAfterEquals,
     "-arch --gpu-architecture -code --gpu-code -gencode --generate-code -std --std -rdc "
     "--relocatable-device-code -maxrregcount --maxrregcount -ftz --ftz -prec-div --prec-div "
     "-prec-sqrt --prec-sqrt -fmad --fmad -default-stream --default-stream -Werror --Werror "
     "-diag-error --diag-error -diag-suppress --diag-suppress -diag-warn --diag-warn --optimize "
     "-Ofc --Ofast-compile -dopt --dopt -ftemplate-backtrace-limit --ftemplate-backtrace-limit "
     "-ftemplate-depth --ftemplate-depth -static-global-template-stub "
     "--static-global-template-stub -device-entity-has-hidden-visibility "
     "--device-entity-has-hidden-visibility --threads -split-compile --split-compile -cudart "
     "--cudart -compress-mode --compress-mode -frandom-seed --frandom-seed -brief-diag "
     "--brief-diagnostics --machine --library -Xlinker --linker-options"},
    {Role::kLocation, Value::kAfterEquals,
     "-ccbin --compiler-bindir --include-path -isystem --system-include --library-path"},
    {Role::kForced, Value::kAfterEquals, "-include --pre-include"},
    {Role::kDefinition, Value::kAfterEquals, "--define-macro --undefine-macro"},
    {Role::kLanguage, Value::kAfterEquals, "-x --x"},
    {Role::kOutput, Value::kAfterEquals, "-o --output-file"},
    {Role::kHostFlags, Value::kAfterEquals, "-Xcompiler --compiler-options"},
    {Role::kToolFlags, Value::kAfterEquals,
     "-Xptxas --ptxas-options -Xcicc -Xcudafe -Xfatbin --fatbin-options"},
    {Role::kOptionsFile, Value::kAfterEquals, "-optf --options-file"},
    {Role::kDepfile, Value::kAfterEquals, "-MF --dependency-output"},
    {Role::kTarget, Value::kAfterEquals, "-MT --dependency-target-name"},
    {Role::kLocation, Value::kAttached, "-I -L"},
    {Role::kDefinition, Value::kAttached, "-D -U"},
    {Role::kSetting, Value::kAttached, "-O -l -t"},
};

// These look like -l or -t with a value attached.
constexpr std::string_view kNvccExceptions = "-ldir -lib -link -lto -target-dir -time";

// Parts of the names of the tools' flags that have to do with files.
constexpr std::string_view kToolExceptions = "control dir file keep link optf output trace";

template <typename Test>
bool AnyName(std::string_view names, Test test) {
  for (const absl::string_view name : absl::StrSplit(AbslView(names), ' ')) {
    if (test(StdView(name))) return true;
  }
  return false;
}

bool StartsWithAny(std::string_view word, std::string_view starts) {
  return AnyName(starts, [&](std::string_view start) { return word.starts_with(start); });
}

std::optional<Flag> ReadFlag(std::span<const FlagRule> rules, std::span<const std::string> words) {
  const std::string_view word = words.front();
  std::optional<Flag> flag;
  for (const FlagRule& rule : rules) {
    const auto matches = [&](std::string_view name) {
      if (!word.starts_with(name)) return false;
      const std::string_view rest = word.substr(name.size());
      if (rule.value == Value::kNone) {
        if (rest.empty()) flag = Flag{rule.role, name};
      } else if (rest.empty()) {
        if (words.size() > 1) flag = Flag{rule.role, name, words[1], 2};
      } else if (rule.value == Value::kAttached) {
        flag = Flag{rule.role, name, rest};
      } else if (rest.starts_with('=')) {
        flag = Flag{rule.role, name, rest.substr(1)};
      }
      return flag.has_value();
    };
    if (AnyName(rule.names, matches)) break;
  }
  return flag;
}

}  // namespace

std::optional<Flag> ReadHostFlag(std::span<const std::string> words) {
  const std::string_view word = words.front();
  // The first changes how the path is searched, and the others only begin like known flags.
  if (word == "-I-" || StartsWithAny(word, "-isystem-after -obj -openmp")) return std::nullopt;
  if (word.starts_with("-Wp,") && word.rfind(',') != word.find(',')) return std::nullopt;
  if (std::optional<Flag> flag = ReadFlag(kHostRules, words)) return flag;
  if (!StartsWithAny(word, kHostFamilies) || StartsWithAny(word, kHostExceptions)) {
    return std::nullopt;
  }
  const bool has_value = word.starts_with("-f") && word.find('=') != word.npos;
  if (has_value && !StartsWithAny(word, kHostFlagsWithValues)) return std::nullopt;
  return Flag{Role::kSetting, word};
}

std::optional<Flag> ReadNvccFlag(std::span<const std::string> words) {
  if (StartsWithAny(words.front(), kNvccExceptions)) return std::nullopt;
  return ReadFlag(kNvccRules, words);
}

bool MakesRelocatable(const Flag& flag) {
  constexpr std::string_view kNames =
      "-dc --device-c -rdc --relocatable-device-code -dlto --dlink-time-opt";
  return flag.value != "false" && AnyName(kNames, [&](auto name) { return name == flag.name; });
}

bool IsKnownToolFlag(std::string_view word) {
  const auto is_part = [&](std::string_view part) { return word.find(part) != word.npos; };
  return word != "-o" && !word.starts_with("-o=") && word.find_first_of("/.@") == word.npos &&
         !AnyName(kToolExceptions, is_part);
}

}  // namespace kerncache::cc
