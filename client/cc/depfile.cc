#include "client/cc/depfile.h"

#include <cstring>

#include "absl/strings/ascii.h"

namespace kerncache::cc {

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

std::string FormatDepfile(const DepfileRequest& request, const Words& files) {
  std::string rule = request.targets + ":";
  for (size_t i = 0; i < files.size(); ++i) {
    rule.append(i == 0 ? " " : " \\\n ").append(EscapeForMake(files[i]));
  }
  rule += '\n';
  for (size_t i = 1; request.with_phony_targets && i < files.size(); ++i) {
    rule.append(EscapeForMake(files[i])).append(":\n");
  }
  return rule;
}

}  // namespace kerncache::cc
