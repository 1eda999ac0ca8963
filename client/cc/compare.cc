#include "client/cc/compare.h"

#include <algorithm>

#include "client/cc/elf_file.h"
#include "client/cc/files.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// nvcc's names have its process's id in eight digits, as in tmpxft_00003f46_00000000-6_k.cpp.
std::string WithoutProcessIds(std::string_view object) {
  constexpr std::string_view kStart = "tmpxft_";
  std::string masked(object);
  for (size_t i = 0; (i = masked.find(kStart, i)) != masked.npos;) {
    i += kStart.size();
    std::fill_n(masked.data() + i, std::min<size_t>(8, masked.size() - i), '0');
  }
  return masked;
}

std::vector<Section> SectionsToCompare(std::string_view object, Strictness strictness) {
  std::vector<Section> sections = ElfFile::Parse(object).sections;
  std::erase_if(sections, [&](const Section& section) {
    if (strictness == Strictness::kCode) return !section.is_code;
    return strictness == Strictness::kAllButDebugData && !section.is_loaded &&
           Contains(section.name, "debug");
  });
  return sections;
}

}  // namespace

std::string FindDifference(std::string_view stored, std::string_view fresh, Strictness strictness) {
  const std::string masked[] = {WithoutProcessIds(stored), WithoutProcessIds(fresh)};
  if (masked[0] == masked[1]) return "";
  const std::vector<Section> old = SectionsToCompare(masked[0], strictness);
  const std::vector<Section> made = SectionsToCompare(masked[1], strictness);
  for (size_t i = 0; i < std::min(old.size(), made.size()); ++i) {
    if (old[i].content == made[i].content) continue;
    const auto offset = std::ranges::mismatch(old[i].content, made[i].content).in1;
    const std::string section = made[i].name.empty() ? "" : " of " + Printable(made[i].name);
    return fmt::format("at byte {}{}", offset - old[i].content.begin(), section);
  }
  if (old.size() != made.size()) return "in the number of its sections";
  return strictness == Strictness::kAll ? "in its headers" : "";
}

}  // namespace kerncache::cc
