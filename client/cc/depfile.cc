#include "client/cc/depfile.h"

#include <cstdlib>
#include <cstring>

#include "absl/strings/ascii.h"

namespace kerncache::cc {
namespace {

struct Layout {
  std::string_view colon;
  size_t width;  // A name that would make a line longer starts the next.
  std::string_view indent;
  bool keeps_dot_slash;
  bool has_blank_lines;  // Before each phony target.
};

Layout LayoutOf(const Compile& compile, const Toolchain& toolchain) {
  if (compile.is_nvcc) return {" :", 0, "    ", true, true};
  constexpr std::string_view kBeforeRelease = " version ";
  const std::string& name = toolchain.identity().at("compiler");
  const int release = std::atoi(name.c_str() + name.find(kBeforeRelease) + kBeforeRelease.size());
  return toolchain.is_clang() ? Layout{":", 73, "  ", false, release < 16}
                              : Layout{":", 73, " ", false, release < 10};
}

}  // namespace

std::string EscapeForMake(std::string_view path) {
  std::string escaped(path);
  for (size_t i = 0; (i += std::strcspn(escaped.c_str() + i, " #$")) < escaped.size(); i += 2) {
    escaped.insert(i, 1, escaped[i] == '$' ? '$' : '\\');
  }
  return escaped;
}

Words ParseDepfile(std::string_view rule, bool from_nvcc) {
  Words files(1);
  for (size_t i = rule.find(':') + 1; i < rule.size(); ++i) {
    const std::string_view pair = rule.substr(i, 2);
    if (pair == "\\ " || (!from_nvcc && (pair == "\\#" || pair == "$$"))) {
      files.back() += rule[++i];
    } else if (pair == "\\\n" || absl::ascii_isspace(rule[i])) {
      if (!files.back().empty()) files.emplace_back();
    } else {
      files.back() += rule[i];
    }
  }
  std::erase(files, "");
  return files;
}

std::string FormatDepfile(const Compile& compile, const Toolchain& toolchain, const Words& files) {
  const Layout layout = LayoutOf(compile, toolchain);
  std::string rule = compile.depfile.targets + std::string(layout.colon), phony_targets;
  size_t column = rule.size();
  for (size_t i = 0; i < files.size(); ++i) {
    std::string name = EscapeForMake(files[i]);
    while (!layout.keeps_dot_slash && name.starts_with("./")) {
      name.erase(0, name.find_first_not_of('/', 1));
    }
    column += 1 + name.size();
    if (column <= layout.width || (compile.is_nvcc && i == 0)) {
      rule += ' ';
    } else {
      rule.append(" \\\n").append(layout.indent);
      // Clang counts a column more than it fills.
      column = layout.indent.size() + name.size() + (toolchain.is_clang() ? 1 : 0);
    }
    rule += name;
    if (i > 0 && compile.depfile.with_phony_targets) {
      phony_targets.append(layout.has_blank_lines ? "\n" : "").append(name).append(":\n");
    }
  }
  return rule + "\n" + phony_targets;
}

}  // namespace kerncache::cc
