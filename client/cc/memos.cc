#include "client/cc/memos.h"

#include <fcntl.h>
#include <unistd.h>

#include "client/cc/files.h"
#include "common/descriptor.h"
#include "common/paths.h"

namespace kerncache::cc {

std::optional<std::string> MemoPath(std::string_view name) {
  static const std::string* const kDirectory = new std::string(UserRuntimeDir() + "-cc");
  static const bool kIsOwn = MakeOwnDirectory(*kDirectory).ok();
  return kIsOwn ? std::optional(Join(*kDirectory, name)) : std::nullopt;
}

std::optional<std::string> ReadMemo(std::string_view name) {
  std::string content;
  const std::optional<std::string> path = MemoPath(name);
  if (!path || !ReadFile(*path, content).ok()) return std::nullopt;
  return content;
}

void WriteMemo(std::string_view name, std::string_view content) {
  if (const auto path = MemoPath(name)) ReplaceFile(*path, content).IgnoreError();
}

void RemoveMemo(std::string_view name) {
  if (const auto path = MemoPath(name)) unlink(path->c_str());
}

bool CreateMemo(std::string_view name) {
  const std::optional<std::string> path = MemoPath(name);
  return path && Descriptor(open(path->c_str(), O_CREAT | O_EXCL | O_CLOEXEC, 0600)).valid();
}

std::string FrozenMemo(const ClientOptions& options) {
  return "frozen-" + HexDigest(options.endpoint).substr(0, 2);
}

}  // namespace kerncache::cc
