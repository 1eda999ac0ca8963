#include "client/cc/embedded_paths.h"

#include <algorithm>

#include "client/cc/directives.h"
#include "client/cc/files.h"
#include "common/status.h"

namespace kerncache::cc {

bool HoldsPath(const ElfFile& object, const Words& paths) {
  std::string data;
  for (const Section& section : object.sections) {
    if (section.is_loaded) data += section.content;
  }
  return std::ranges::any_of(paths, [&](const std::string& path) { return Contains(data, path); });
}

absl::StatusOr<bool> MayUsePath(const Compile& compile, const ElfFile& object, const Words& paths,
                                std::string_view definitions) {
  if (paths.empty()) return false;
  // With -flto, the code has yet to be generated.
  const auto is_lto = [](const std::string& flag) { return Contains(flag, "-flto"); };
  if (std::ranges::any_of(compile.settings, is_lto) || HoldsPath(object, paths)) return true;
  const auto is_ndebug = [](const std::string& each) { return LeadingName(each) == "NDEBUG"; };
  const Names names = WithMacrosThatUse(
      {"__FILE__", "__BASE_FILE__", "__builtin_FILE", "source_location"}, definitions,
      std::ranges::any_of(compile.definitions, is_ndebug) ? "assert" : "");
  std::string text;
  for (const std::string& path : paths) {
    KC_RETURN_IF_ERROR(ReadFile(path, text));
    if (Mentions(CodeOf(text), names)) return true;
  }
  return false;
}

bool HasModuleSymbols(const Compile& compile, const ElfFile& object) {
  if (!compile.is_cuda) return false;
  if (compile.is_relocatable) return true;
  // With any other definition, copies of the source could not be linked together in any case.
  return !compile.makes_cubin && !object.definitions.empty() &&
         std::ranges::all_of(object.definitions, [](std::string_view name) {
           return Contains(name, "_GLOBAL__N_") || Contains(name, "_INTERNAL_");
         });
}

}  // namespace kerncache::cc
