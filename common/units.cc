#include "common/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

struct Unit {
  double factor;
  std::array<const char*, 5> spellings;  // The first is the one that is printed.
};

constexpr Unit kSizeUnits[] = {
    {1, {"B", "", "byte", "bytes"}},    {0x1p10, {"KiB", "K", "KB", "Ki"}},
    {0x1p20, {"MiB", "M", "MB", "Mi"}}, {0x1p30, {"GiB", "G", "GB", "Gi"}},
    {0x1p40, {"TiB", "T", "TB", "Ti"}},
};

constexpr Unit kTimeUnits[] = {
    {1e-3, {"ms"}},
    {1, {"s", "sec", "secs", "second", "seconds"}},
    {60, {"min", "m", "mins", "minute", "minutes"}},
    {3600, {"h", "hr", "hrs", "hour", "hours"}},
    {86400, {"d", "day", "days"}},
    {7 * 86400, {"w", "week", "weeks"}},
};

void SkipSpaces(std::string_view& text) {
  text = StdView(absl::StripLeadingAsciiWhitespace(AbslView(text)));
}

// Takes a number and its unit from the front of `text`, and returns their product.
std::optional<double> TakeQuantity(std::string_view& text, std::span<const Unit> units) {
  SkipSpaces(text);
  if (text.empty() || !absl::ascii_isdigit(text.front())) return std::nullopt;
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  SkipSpaces(text);

  const std::string_view word(text.begin(), std::ranges::find_if_not(text, absl::ascii_isalpha));
  text.remove_prefix(word.size());
  SkipSpaces(text);
  for (const Unit& unit : units) {
    for (const char* spelling : unit.spellings) {
      if (spelling != nullptr && absl::EqualsIgnoreCase(AbslView(word), spelling)) {
        return number * unit.factor;
      }
    }
  }
  return std::nullopt;
}

std::string FormatQuantity(double value, std::span<const Unit> units) {
  size_t index = 0;
  while (index + 1 < units.size() && value >= units[index + 1].factor) ++index;
  return fmt::format("{:.{}f} {}", value / units[index].factor, index == 0 ? 0 : 1,
                     units[index].spellings.front());
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(std::string_view text) {
  std::string_view rest = text;
  const std::optional<double> bytes = TakeQuantity(rest, kSizeUnits);
  if (!bytes || !rest.empty() || *bytes > 0x1p60) {
    return absl::InvalidArgumentError(
        fmt::format("{} is not a size: write one like 500M, 1.5G or 2 TiB", Quote(text)));
  }
  return static_cast<uint64_t>(*bytes);
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  if (text == "0") return absl::ZeroDuration();
  constexpr double kCentury = 100 * 365 * 86400.0;
  double total = 0;
  std::string_view rest = text;
  do {
    const std::optional<double> seconds = TakeQuantity(rest, kTimeUnits);
    if (!seconds || total + *seconds > kCentury) {
      return absl::InvalidArgumentError(
          fmt::format("{} is not a duration: write one like 90s, 1h30m or 7d", Quote(text)));
    }
    total += *seconds;
  } while (!rest.empty());
  return absl::Seconds(total);
}

std::string FormatNumber(uint64_t number) {
  if (number < 1000) return std::to_string(number);
  return fmt::format("{},{:03}", FormatNumber(number / 1000), number % 1000);
}

std::string FormatCount(uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", FormatNumber(count), count == 1 ? one : many);
}

std::string FormatSize(uint64_t bytes) {
  return FormatQuantity(static_cast<double>(bytes), kSizeUnits);
}

std::string FormatDuration(absl::Duration duration) {
  return FormatQuantity(absl::ToDoubleSeconds(duration), std::span(kTimeUnits).first<5>());
}

}  // namespace kerncache
