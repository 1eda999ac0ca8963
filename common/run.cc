#include "common/run.h"

#include "common/text.h"
#include "fmt/core.h"

namespace kerncache {

absl::Status CheckLabel(std::string_view label) {
  if (label.empty() || label.size() > kMaxLabelSize) {
    return absl::InvalidArgumentError(
        fmt::format("a label has from 1 to {} bytes, not {}", kMaxLabelSize, label.size()));
  }
  if (label.find('\0') == std::string_view::npos) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("the label {} holds a NUL character", Quote(label)));
}

}  // namespace kerncache
