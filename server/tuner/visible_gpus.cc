#include "server/tuner/visible_gpus.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace kerncache::tuner {

std::set<int> VisibleGpus(const std::vector<worker::Gpu>& gpus,
                          const std::optional<std::string>& names) {
  std::set<int> visible;
  if (!names) {
    for (const worker::Gpu& gpu : gpus) visible.insert(gpu.index());
    return visible;
  }
  for (absl::string_view name : absl::StrSplit(*names, ',')) {
    name = absl::StripAsciiWhitespace(name);
    int index = -1;
    const bool is_uuid = absl::ConsumePrefix(&name, "GPU-") || absl::ConsumePrefix(&name, "MIG-");
    // CUDA too stops at a name that is invalid.
    if (is_uuid ? name.empty() : !absl::SimpleAtoi(name, &index) || index < 0) break;
    for (const worker::Gpu& gpu : gpus) {
      if (is_uuid ? absl::StartsWithIgnoreCase(gpu.uuid(), name) : gpu.index() == index) {
        visible.insert(gpu.index());
      }
    }
  }
  return visible;
}

}  // namespace kerncache::tuner
