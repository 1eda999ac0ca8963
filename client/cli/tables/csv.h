#ifndef KERNCACHE_CLIENT_CLI_TABLES_CSV_H_
#define KERNCACHE_CLIENT_CLI_TABLES_CSV_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kerncache {

// Column names are compared as this returns them: in lower case, with letters and digits only, and
// without the word "size". So BLOCK_SIZE_M, "Block M" and block_m are all "blockm".
std::string ColumnKey(std::string_view name);

// One row below a table's header. Values are trimmed and in lower case. An empty cell is as good as
// a missing column, and gives `fallback` if there is one.
struct CsvRow {
  absl::StatusOr<std::string> Text(std::string_view column, std::string_view fallback) const;
  absl::StatusOr<int> Number(std::string_view column, std::optional<int> fallback = {}) const;
  absl::StatusOr<bool> Flag(std::string_view column, bool fallback) const;

  // Returns INVALID_ARGUMENT, with the row's line number before `message`.
  absl::Status Error(std::string_view message) const;

  int line = 0;
  std::multimap<std::string, std::string> cells;  // By ColumnKey().
};

// Returns the rows below the first one that names all of `required`, or NOT_FOUND if none does.
absl::StatusOr<std::vector<CsvRow>> ParseCsv(std::string_view text,
                                             const std::vector<std::string_view>& required);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CLI_TABLES_CSV_H_
