#include "server/tuner/worker/cuda_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "fmt/core.h"
#include "server/tuner/worker/driver.h"

namespace kerncache::tuner {
namespace {

constexpr int kOldestCuda = 12;
constexpr int kNewestCuda = 13;

// Without a driver any version will do, since compiling needs none.
int NewestCudaOfDriver() {
  int version = 0;
  if (!KC_CUDA(cuDriverGetVersion, &version).ok() || version == 0) return kNewestCuda;
  return std::min(version / 1000, kNewestCuda);
}

// Returns the paths in `root` that match `pattern`.
std::vector<std::string> Glob(const std::string& root, const std::string& pattern) {
  const std::string literal =
      absl::StrReplaceAll(root, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  glob_t found = {};
  glob((literal + "/" + pattern).c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// The directories that come before the system's.
std::vector<std::string> PreferredRoots() {
  std::vector<std::string> roots;
  if (const char* path = std::getenv("KERNCACHE_CUDA_PATH")) {
    roots = absl::StrSplit(path, ':', absl::SkipEmpty());
  }
  std::error_code ignored;
  const std::filesystem::path directory =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  if (directory.filename() == "bin") roots.push_back(directory.parent_path());
  return roots;
}

// Returns what to give to dlopen, the best first.
std::vector<std::string> Candidates(std::string_view name, int newest, int oldest) {
  std::vector<std::string> files;
  for (int major = newest; major >= oldest; --major) {
    files.push_back(fmt::format("lib{}.so.{}", name, major));
  }
  std::vector<std::string> candidates;
  const auto search = [&](const std::string& root) {
    // CUDA 13's wheels share nvidia/cu13. CUDA 12's have a folder each.
    for (const char* place :
         {"nvidia/*/lib/", "lib*/python3*/*-packages/nvidia/*/lib/", "", "lib64/", "lib/"}) {
      for (const std::string& file : files) {
        std::ranges::move(Glob(root, place + file), std::back_inserter(candidates));
      }
    }
  };
  std::ranges::for_each(PreferredRoots(), search);
  candidates.insert(candidates.end(), files.begin(), files.end());
  search("/usr/local/cuda");
  search("/opt/kerncache/cuda");
  return candidates;
}

// NVRTC asks the loader for libnvrtc-builtins by name, and not every copy has a path to it.
void LoadBuiltins(const std::filesystem::path& library) {
  if (!library.has_parent_path()) return;
  const std::string pattern =
      absl::StrReplaceAll(library.filename().string(), {{".so.", "-builtins.so."}}) + ".*";
  for (const std::string& path : Glob(library.parent_path(), pattern)) {
    dlopen(path.c_str(), RTLD_NOW);
  }
}

}  // namespace

CudaLibrary::CudaLibrary(std::string_view name, std::string_view wheel, int major) {
  const int newest = NewestCudaOfDriver();
  if (newest < kOldestCuda) {
    status_ = absl::FailedPreconditionError(fmt::format(
        "the NVIDIA driver is for CUDA {}, and tuning needs {} or later", newest, kOldestCuda));
    return;
  }
  std::string failures;
  for (const std::string& candidate :
       major == 0 ? Candidates(name, newest, kOldestCuda) : Candidates(name, major, major)) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW);
    if (handle_ != nullptr) {
      LoadBuiltins(candidate);
      return;
    }
    if (candidate.find('/') != std::string::npos) failures += fmt::format(" ({})", dlerror());
  }
  status_ = absl::FailedPreconditionError(
      fmt::format("there is no lib{}.so.{}{}{}: pip install nvidia-{}-cu{} beside kerncached, or "
                  "name its directory in KERNCACHE_CUDA_PATH",
                  name, kOldestCuda, newest > kOldestCuda ? fmt::format(" or .{}", newest) : "",
                  failures, wheel, kOldestCuda));
}

void* CudaLibrary::Find(const char* function) const {
  if (void* address = dlsym(handle_, function)) return address;
  std::fputs(dlerror(), stderr);
  _exit(1);
}

absl::Status CheckVersion(std::string_view library, const std::string& loaded,
                          const std::string& expected) {
  if (expected.empty() || loaded == expected) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("{} {} was replaced by {}: restart the daemon", library, expected, loaded));
}

}  // namespace kerncache::tuner
