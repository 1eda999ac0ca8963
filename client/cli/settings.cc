#include "client/cli/settings.h"

#include <cstdlib>

#include "absl/time/clock.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

constexpr char kRefresh[] = "KERNCACHE_REFRESH";
constexpr char kRefreshSince[] = "KERNCACHE_REFRESH_SINCE";

absl::Status DropUnless(const char* variable, absl::Status (*check)(const std::string&)) {
  const std::string text = Variable(variable);
  const absl::Status status = text.empty() ? absl::OkStatus() : check(text);
  if (!status.ok()) unsetenv(variable);
  return WithContext(status, fmt::format("ignoring {}", variable));
}

}  // namespace

void DropBadSettings(absl::FunctionRef<void(const absl::Status&)> report) {
  report(DropUnless("KERNCACHE_TIMEOUT",
                    [](const std::string& text) { return ParseTimeout(text).status(); }));
  report(DropUnless("KERNCACHE_LABEL", CheckLabelText));
  report(DropUnless("KERNCACHE_ENDPOINT", [](const std::string& text) {
    return FindEndpoint({.endpoint = text}).status();
  }));
}

bool IsRefreshing() { return Variable(kRefresh) == "1"; }

void StartRefresh() {
  const double now = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  setenv(kRefresh, "1", /*replace=*/1);
  setenv(kRefreshSince, fmt::format("{:.6f}", now).c_str(), /*replace=*/1);
}

void SetRefreshTimeIfMissing() {
  if (IsRefreshing() && Variable(kRefreshSince).empty()) StartRefresh();
}

}  // namespace kerncache::cli
