#include "common/version.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace kerncache {
namespace {

std::vector<int> NumbersOf(const std::string& version) {
  std::vector<int> numbers;
  for (const absl::string_view part : absl::StrSplit(version, '.')) {
    int number = 0;
    numbers.push_back(absl::SimpleAtoi(part, &number) ? number : 0);
  }
  return numbers;
}

}  // namespace

const char* const kVersion = KERNCACHE_VERSION;

bool IsOlderVersion(const std::string& version, const std::string& than) {
  return NumbersOf(version) < NumbersOf(than);
}

}  // namespace kerncache
