#include "client/cc/scanner.h"

#include <utility>

#include "client/cc/depfile.h"
#include "client/cc/files.h"
#include "common/status.h"

namespace kerncache::cc {

Scanner::Scanner(std::string depfile, bool is_nvcc) {
  if (is_nvcc) thread_ = std::thread(&Scanner::ReadAhead, this, std::move(depfile));
}

void Scanner::ReadAhead(const std::string& depfile) {
  std::string rule;
  while (!ReadFile(depfile, rule).ok() || !rule.ends_with('\n')) {
    if (stop_.WaitForNotificationWithTimeout(absl::Milliseconds(50))) return;
  }
  for (const std::string& path : ParseDepfile(rule, /*is_nvcc=*/true)) {
    if (stop_.HasBeenNotified()) return;
    if (!ahead_.contains(path)) ahead_.emplace(path, Read(path));
  }
}

void Scanner::Stop() {
  if (!thread_.joinable()) return;
  stop_.Notify();
  thread_.join();
}

absl::StatusOr<Scanner::Scan> Scanner::Take(const std::string& path) {
  Stop();
  const auto found = ahead_.extract(path);
  return found ? std::move(found.mapped()) : Read(path);
}

absl::StatusOr<Scanner::Scan> Scanner::Read(const std::string& path) {
  KC_RETURN_IF_ERROR(ReadFile(path, buffer_));
  return Scan{Digest(buffer_), ScanDirectives(buffer_)};
}

}  // namespace kerncache::cc
