#include "common/text.h"

#include "absl/strings/str_replace.h"
#include "fmt/format.h"

namespace kerncache {

std::string Printable(std::string_view text) {
  // Quotes and backslashes stay as they are, so that a second pass changes nothing.
  const std::string quoted = fmt::format("{:?}", text);
  return absl::StrReplaceAll(quoted.substr(1, quoted.size() - 2), {{"\\\"", "\""}, {"\\\\", "\\"}});
}

std::string Quote(std::string_view text) {
  constexpr size_t kShown = 120;
  return fmt::format("'{}{}'", Printable(text.substr(0, kShown)),
                     text.size() > kShown ? "..." : "");
}

bool IsDigest(std::string_view text) {
  return text.size() >= 10 && text.find_first_of("0123456789") != text.npos &&
         text.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz") == text.npos;
}

}  // namespace kerncache
