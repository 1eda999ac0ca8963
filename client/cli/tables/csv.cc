#include "client/cli/tables/csv.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/format.h"

namespace kerncache {
namespace {

// A spreadsheet's errors start with '#' too, and a row with one must not vanish.
bool IsComment(std::string_view cell) {
  const bool is_one_word = cell.find(' ') == std::string_view::npos;
  const bool is_error =
      cell == "#n/a" || (is_one_word && (cell.ends_with('!') || cell.ends_with('?')));
  return cell.starts_with('#') && !is_error;
}

struct Record {
  bool ignored() const {
    return std::ranges::all_of(cells, &std::string::empty) || IsComment(cells[0]) ||
           cells[0] == "total";
  }

  int line = 0;  // On which it ends.
  std::vector<std::string> cells;
};

// Takes one cell from `text`, but not what ends it. Like a spreadsheet, takes a quote that neither
// begins nor ends the cell for an ordinary character.
std::string TakeCell(std::string_view& text, char separator) {
  const std::string ends = {separator, '\r', '\n'};
  const auto take_until = [&](size_t end) {
    const std::string_view taken = text.substr(0, end);
    text.remove_prefix(taken.size());
    return std::string(taken);
  };
  take_until(text.find_first_not_of(' '));
  if (!text.starts_with('"')) return take_until(text.find_first_of(ends));

  take_until(1);
  std::string cell;
  while (true) {
    cell += take_until(text.find('"'));
    take_until(1);
    const size_t next = text.find_first_not_of(' ');
    if (next == text.npos || ends.find(text[next]) != ends.npos) {
      take_until(next);
      return cell;
    }
    cell += '"';
    if (text.starts_with('"')) take_until(1);
  }
}

std::vector<Record> Split(std::string_view text, char separator) {
  std::vector<Record> records;
  Record record = {.line = 1};
  for (bool more = true; more;) {
    std::string cell = TakeCell(text, separator);
    record.line += std::ranges::count(cell, '\n');
    record.cells.push_back(absl::AsciiStrToLower(absl::StripAsciiWhitespace(cell)));
    more = !text.empty();
    const char end = more ? text.front() : '\n';
    if (more) text.remove_prefix(1);
    if (end == separator) continue;
    if (!record.ignored()) records.push_back(record);
    record = {.line = record.line + (end == '\n' ? 1 : 0)};
  }
  return records;
}

std::vector<std::string> Keys(const Record& record) {
  std::vector<std::string> keys;
  for (const std::string& cell : record.cells) keys.push_back(ColumnKey(cell));
  return keys;
}

absl::StatusOr<CsvRow> MakeRow(const std::vector<std::string>& columns, const Record& record) {
  CsvRow row = {.line = record.line};
  for (size_t i = 0; i < record.cells.size(); ++i) {
    if (record.cells[i].empty()) continue;
    if (i >= columns.size()) return row.Error("there are more cells than the header has");
    row.cells.emplace(columns[i], record.cells[i]);
  }
  return row;
}

}  // namespace

std::string ColumnKey(std::string_view name) {
  std::string key;
  for (const char c : name) {
    if (absl::ascii_isalnum(c)) key += absl::ascii_tolower(c);
  }
  return absl::StrReplaceAll(key, {{"size", ""}});
}

absl::Status CsvRow::Error(std::string_view message) const {
  return absl::InvalidArgumentError(fmt::format("line {}: {}", line, message));
}

absl::StatusOr<std::string> CsvRow::Text(std::string_view column, std::string_view fallback) const {
  const auto [first, last] = cells.equal_range(ColumnKey(column));
  if (first == last) return std::string(fallback);
  if (std::next(first) != last) return Error(fmt::format("two columns are named {}", column));
  return first->second;
}

absl::StatusOr<int> CsvRow::Number(std::string_view column, std::optional<int> fallback) const {
  KC_ASSIGN_OR_RETURN(const std::string text, Text(column, ""));
  if (text.empty()) {
    if (fallback) return *fallback;
    return Error(fmt::format("{} is missing", column));
  }
  // Programs may save 64 as 64.0, 64,0 or 6.4e+01. But 1.000 could be a thousand.
  const std::string number = absl::StrReplaceAll(text, {{",", "."}});
  const bool ambiguous =
      number.size() > 4 && number[number.size() - 4] == '.' && !absl::StrContains(number, 'e');
  double value = 0;
  if (!ambiguous && absl::SimpleAtod(number, &value) && value == std::trunc(value) &&
      std::abs(value) <= INT_MAX) {
    return static_cast<int>(value);
  }
  return Error(fmt::format("{} is {}: write a whole number below 2^31, in digits alone", column,
                           Quote(text)));
}

absl::StatusOr<bool> CsvRow::Flag(std::string_view column, bool fallback) const {
  KC_ASSIGN_OR_RETURN(const std::string text, Text(column, ""));
  if (text.empty() || absl::SimpleAtob(text, &fallback)) return fallback;
  return Error(fmt::format("{} is {}: write true or false", column, Quote(text)));
}

absl::StatusOr<std::vector<CsvRow>> ParseCsv(std::string_view text,
                                             const std::vector<std::string_view>& required) {
  if (text.find('\0') != text.npos) {
    return absl::InvalidArgumentError("this is not UTF-8 text: save it as CSV in UTF-8");
  }
  if (constexpr std::string_view kByteOrderMark = "\uFEFF"; text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  const auto is_header = [&](const Record& record) {
    const std::vector<std::string> keys = Keys(record);
    return std::ranges::all_of(
        required, [&](std::string_view name) { return std::ranges::count(keys, ColumnKey(name)); });
  };
  for (const char separator : {',', ';', '\t', '|'}) {
    const std::vector<Record> records = Split(text, separator);
    const auto header = std::ranges::find_if(records, is_header);
    if (header == records.end()) continue;

    const std::vector<std::string> columns = Keys(*header);
    std::vector<CsvRow> rows;
    for (auto record = header + 1; record != records.end(); ++record) {
      if (Keys(*record) == columns) continue;  // Where two files were joined.
      KC_ASSIGN_OR_RETURN(rows.emplace_back(), MakeRow(columns, *record));
    }
    if (rows.empty()) return absl::InvalidArgumentError("there are no rows below the header");
    return rows;
  }
  return absl::NotFoundError(fmt::format("no row names the columns {}", fmt::join(required, ", ")));
}

}  // namespace kerncache
