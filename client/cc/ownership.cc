#include "client/cc/ownership.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_split.h"
#include "client/cpp/settings.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// By these, a directory of headers is known to belong to Python, CUDA or a Conda environment.
constexpr const char* kSignsOfInstallation[] = {"Python.h", "cuda_runtime.h", "../conda-meta"};

// The Python package that holds `directory`, or "". pip puts a record beside it, wherever that is.
std::string PackageOf(const std::string& directory) {
  std::error_code ignored;
  for (std::filesystem::path path = Normalize(directory); path.has_relative_path();
       path = path.parent_path()) {
    for (const auto& entry : std::filesystem::directory_iterator(path.parent_path(), ignored)) {
      const std::string name = entry.path().filename();
      if (name.ends_with(".dist-info") && Contains(name, path.filename().native())) return path;
    }
  }
  return "";
}

}  // namespace

Ownership::Ownership(Search& search) {
  // The plug-ins set it, to the files and directories that their tools have written.
  const Words generated = absl::StrSplit(Variable("KERNCACHE_GENERATED"), ':', absl::SkipEmpty());
  for (const std::string& path : generated) not_users_.push_back(Normalize(path));
  for (const Toolchain::Directory& directory : search.toolchain().directories()) {
    const auto has = [&](const char* name) {
      return StatOf(Join(directory.path(), name)).has_value();
    };
    if (directory.built_in() || std::ranges::any_of(kSignsOfInstallation, has)) {
      not_users_.push_back(Normalize(directory.path()));
      not_users_.push_back(RealPath(directory.path()));
    } else if (IsUsers(directory.path())) {
      not_users_.push_back(PackageOf(directory.path()));
    }
  }
}

bool Ownership::IsUsers(const std::string& path) const {
  const std::string normal = Normalize(path);
  return !Contains(normal, "/site-packages/") && !Contains(normal, "/dist-packages/") &&
         std::ranges::none_of(not_users_, [&](const auto& each) { return IsWithin(normal, each); });
}

std::string ModuleName(Search& search) {
  const Compile& compile = search.compile();
  const std::string source = RealPath(compile.source);
  if (Ownership(search).IsUsers(compile.source)) {
    return Digest(fmt::format("{}\n{}", source, RealPath(compile.output)));
  }
  return Digest(fmt::format("{}\n{}", BaseName(DirectoryOf(source)), BaseName(compile.output)));
}

}  // namespace kerncache::cc
