#include "client/cc/outputs.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_replace.h"
#include "client/cc/depfile.h"
#include "common/status.h"

namespace kerncache::cc {
namespace {

// In a diagnostic, a path is followed by its line: GCC and Clang write ":12", and nvcc "(12)".
constexpr const char* kAfterPath[] = {":", "("};

}  // namespace

void Print(std::string_view standard_output, std::string_view standard_error) {
  std::fwrite(standard_output.data(), 1, standard_output.size(), stdout);
  std::fflush(stdout);
  std::fwrite(standard_error.data(), 1, standard_error.size(), stderr);
}

std::string MessageStyle() {
  if (isatty(STDERR_FILENO) == 0) return "";
  std::string style;
  for (const char* name :
       {"COLORTERM", "GCC_COLORS", "GCC_URLS", "NOCOLOR", "NO_COLOR", "TERM", "TERM_URLS"}) {
    style += DigestOfVariable(name) + ",";
  }
  return DigestOfSecret(style);
}

absl::Status WriteDepfile(const Search& search, const Words& paths) {
  const DepfileRequest& request = search.compile().depfile;
  if (request.path.empty()) return absl::OkStatus();
  return ReplaceFile(request.path, FormatDepfile(search.compile(), search.toolchain(), paths));
}

Words Listed(const DepfileRequest& request, const Record& record,
             const std::vector<Location>& locations) {
  Words paths;
  for (const auto& [file, path] : locations) {
    const Record::File& read = record.files(file);
    if (request.with_system_headers ? read.listed() : read.listed_as_users()) paths.push_back(path);
  }
  return paths;
}

Words Listed(const Search& search, Words listed) {
  if (search.compile().depfile.with_system_headers || listed.empty()) return listed;
  const auto is_systems = [&](const std::string& path) {
    return std::ranges::any_of(search.toolchain().directories(), [&](const auto& directory) {
      return directory.system() && IsWithin(path, directory.path());
    });
  };
  listed.erase(std::remove_if(listed.begin() + 1, listed.end(), is_systems), listed.end());
  return listed;
}

void NoteQuotedPaths(const std::vector<Location>& locations, Variant& variant) {
  const std::string output = variant.standard_output() + variant.standard_error();
  for (const auto& [file, path] : locations) {
    if (output.find(path) == output.npos) continue;
    variant.mutable_record()->mutable_files(file)->set_quoted_path(path);
  }
}

absl::Status Restore(Search& search, const Variant& variant) {
  KC_ASSIGN_OR_RETURN(const auto locations, CheckRecord(search, variant.record()));
  if (!variant.standard_error().empty() && variant.message_style() != MessageStyle()) {
    return absl::FailedPreconditionError("its warnings are formatted for another kind of output");
  }
  const Compile& compile = search.compile();
  const DepfileRequest& depfile = compile.depfile;
  KC_RETURN_IF_ERROR(WriteDepfile(search, Listed(depfile, variant.record(), locations)));
  KC_RETURN_IF_ERROR(ReplaceFile(compile.output, variant.object()));
  std::vector<std::pair<std::string, std::string>> renames;
  for (const auto& [file, path] : locations) {
    const std::string& original_path = variant.record().files(file).quoted_path();
    if (original_path.empty()) continue;
    for (const char* after : kAfterPath) renames.emplace_back(original_path + after, path + after);
  }
  Print(absl::StrReplaceAll(variant.standard_output(), renames),
        absl::StrReplaceAll(variant.standard_error(), renames));
  return absl::OkStatus();
}

}  // namespace kerncache::cc
