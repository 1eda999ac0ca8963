#include "client/cli/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"
#include "google/protobuf/util/json_util.h"

namespace kerncache::cli {
namespace {

constexpr char kEraseLine[] = "\r\x1b[K";

// Counts terminal columns, by seeing how much fmt would pad.
size_t DisplayWidth(const std::string& text) {
  const size_t field = text.size() + 1;
  return field - (fmt::format("{:{}}", text, field).size() - text.size());
}

}  // namespace

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
  }
  rows_.push_back(std::move(headings));
}

void Table::Add(std::vector<std::string> cells) {
  cells.resize(right_aligned_.size());
  for (std::string& cell : cells) cell = Printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::Render() const {
  std::vector<size_t> widths(right_aligned_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], DisplayWidth(row[i]));
  }

  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - DisplayWidth(row[i]), ' ');
      line += (right_aligned_[i] ? padding + row[i] : row[i] + padding) + "  ";
    }
    absl::StripTrailingAsciiWhitespace(&line);
    if (!line.empty() || &row != &rows_.front()) text += line + '\n';
  }
  return text;
}

void Table::Print() const { fmt::print("{}", Render()); }

Progress::Progress() : enabled_(isatty(STDERR_FILENO) != 0) {}

void Progress::Show(std::string_view line) {
  if (!enabled_ || absl::Now() < next_draw_) return;
  next_draw_ = absl::Now() + absl::Milliseconds(100);
  // A line that wraps could not be erased.
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1) {
    line = line.substr(0, window.ws_col - 1);
  }
  fmt::print(stderr, "{}{}", kEraseLine, line);
  visible_ = true;
}

void Progress::Clear() {
  if (std::exchange(visible_, false)) std::fputs(kEraseLine, stderr);
}

ProgressCallback Progress::ForTransfer(std::string verb) {
  return [this, verb = std::move(verb)](uint64_t done, uint64_t total) {
    if (done == total) return Clear();
    Show(fmt::format("{} {} of {} ({})", verb, FormatSize(done), FormatSize(total),
                     FormatPercent(done, total)));
  };
}

bool AwaitWithProgress(std::string_view activity, absl::Duration timeout,
                       absl::FunctionRef<bool()> done) {
  Progress progress;
  const absl::Time start = absl::Now();
  while (!done()) {
    const absl::Duration waited = absl::Now() - start;
    if (waited >= timeout) return false;
    if (waited > absl::Seconds(1)) {
      progress.Show(fmt::format("{}: {} s", activity, absl::ToInt64Seconds(waited)));
    }
    absl::SleepFor(std::clamp(waited / 20, absl::Milliseconds(2), absl::Milliseconds(50)));
  }
  return true;
}

void Warn(std::string_view text) {
  std::fputs(fmt::format("kerncache: {}\n", text).c_str(), stderr);
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  // This fails only for a time or a duration beyond 10,000 years.
  if (!google::protobuf::util::MessageToJsonString(message, &json, options).ok()) return "null";
  return json;
}

void PrintJson(const google::protobuf::Message& message) { fmt::print("{}\n", ToJson(message)); }

std::string FormatEntries(uint64_t entries, uint64_t size) {
  return fmt::format("{} ({})", FormatCount(entries, "entry", "entries"), FormatSize(size));
}

std::string FormatPercent(uint64_t part, uint64_t whole) {
  if (whole == 0) return "-";
  return fmt::format("{:.1f}%", 100.0 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string FormatSince(const google::protobuf::Timestamp& time) {
  return kerncache::FormatDuration(std::max(absl::Now() - FromProto(time), absl::ZeroDuration()));
}

std::string FormatAge(const google::protobuf::Timestamp& time) {
  return FormatSince(time) + " ago";
}

std::string RemoteHeading(std::string_view url) {
  return url.starts_with("file:") ? "Directory" : "Bucket";
}

std::string FormatRank(const v1::Key& key) {
  return key.has_rank() ? std::to_string(key.rank()) : "shared";
}

std::string FormatKey(const v1::Key& key) {
  std::string text = fmt::format("{} {} (", key.kind().empty() ? "blob" : Printable(key.kind()),
                                 Quote(key.name()));
  if (!key.namespace_().empty()) text += fmt::format("namespace {}, ", Printable(key.namespace_()));
  if (!key.config_hash().empty()) text += fmt::format("config {}, ", Printable(key.config_hash()));
  return text + (key.has_rank() ? fmt::format("rank {})", key.rank()) : "shared)");
}

}  // namespace kerncache::cli
