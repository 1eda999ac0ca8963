#include "client/cc/directives.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "client/cc/files.h"

namespace kerncache::cc {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kBlanks = " \t\r\f\v";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
// The trace shows the first five too, however they are spelled, but not which file has them. The
// pragma compares the times of two files.
constexpr std::string_view kUncacheableUses[] = {"__DATE__", "__TIME__",      "__TIMESTAMP__",
                                                 ".incbin",  ".include \\\"", "GCC dependency"};

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::string_view SkipBlanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

std::string JoinContinuedLines(std::string_view text) {
  std::string joined;
  joined.reserve(text.size());
  for (size_t slash = 0; (slash = text.find('\\')) != kNone;) {
    const std::string_view rest = SkipBlanks(text.substr(slash + 1));
    const bool continues = rest.starts_with('\n');
    joined += text.substr(0, continues ? slash : slash + 1);
    text = continues ? rest.substr(1) : text.substr(slash + 1);
  }
  return joined += text;
}

size_t After(std::string_view text, size_t start, std::string_view end) {
  const void* found = memmem(text.data() + start, text.size() - start, end.data(), end.size());
  return found == nullptr ? text.size()
                          : static_cast<const char*>(found) - text.data() + end.size();
}

// Returns where the literal ends whose quote is at `start`. Only a raw one can outlast its line.
size_t EndOfLiteral(std::string_view text, size_t start) {
  size_t prefix_start = start;
  while (prefix_start > 0 && IsNameCharacter(text[prefix_start - 1])) --prefix_start;
  const std::string_view prefix = text.substr(prefix_start, start - prefix_start);
  const char quote = text[start];
  if (quote == '\'' && !prefix.empty() && prefix != "u8" && prefix != "u" && prefix != "U" &&
      prefix != "L") {
    return start + 1;  // As in 1'000.
  }
  const bool is_raw =
      prefix == "R" || prefix == "u8R" || prefix == "uR" || prefix == "UR" || prefix == "LR";
  if (const size_t open = text.substr(start, 18).find('(');
      quote == '"' && is_raw && open != kNone) {
    return After(text, start, ")" + std::string(text.substr(start + 1, open - 1)) + '"');
  }
  size_t end = start + 1;
  while (end < text.size() && text[end] != quote && text[end] != '\n') {
    end += text[end] == '\\' ? 2 : 1;
  }
  return std::min(end + 1, text.size());
}

std::string WithoutComments(const std::string& source) {
  const std::string_view text = source;
  std::string code;
  code.reserve(text.size());
  size_t kept = 0;  // Where the code begins that has yet to be copied.
  for (size_t i = 0; (i += std::strcspn(source.c_str() + i, "/\"'")) < text.size();) {
    const std::string_view pair = text.substr(i, 2);
    if (pair == "//" || pair == "/*") {
      code.append(text.substr(kept, i - kept)).push_back(' ');
      kept = i =
          pair == "/*" ? After(text, i + 2, "*/") : std::min(text.find('\n', i), text.size());
    } else {
      i = text[i] == '"' || text[i] == '\'' ? EndOfLiteral(text, i) : i + 1;
    }
  }
  return code += text.substr(kept);
}

// Calls `directive(name, rest)` or `code(line)` for each line.
template <typename Directive, typename Code>
void ForEachLine(std::string_view text, Directive directive, Code code) {
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    std::string_view line = SkipBlanks(text.substr(0, end));
    if (line.starts_with('#') || line.starts_with("%:")) {
      line = SkipBlanks(line.substr(line[0] == '#' ? 1 : 2));
      const std::string_view name = LeadingName(line);
      directive(name, SkipBlanks(line.substr(name.size())));
    } else {
      code(line);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

void ReadDirective(std::string_view name, std::string_view rest, Directives& found) {
  if (name == "define") {
    found.definitions.append(rest).push_back('\n');
    return;
  }
  if (name != "error" && name != "warning") found.operands.append(rest).push_back('\n');
  if (name == "include" || name == "include_next") {
    const bool is_quoted = rest.starts_with('"');
    const size_t end = rest.find(is_quoted ? '"' : '>', 1);
    if (end != kNone && (is_quoted || rest.starts_with('<'))) {
      found.includes.push_back(
          {std::string(rest.substr(1, end - 1)), is_quoted, name == "include_next"});
    }
  } else if (name == "import") {  // It has the effect of `#pragma once` on any file.
    found.uncacheable_use = "#import";
  } else if (name == "pragma" && Contains(rest, "dependency")) {
    found.uncacheable_use = "GCC dependency";
  }
}

}  // namespace

std::string CodeOf(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return WithoutComments(JoinContinuedLines(text));
}

Directives ScanDirectives(std::string_view text) {
  const std::string code = CodeOf(text);
  Directives found;
  ForEachLine(
      code, [&](auto name, auto rest) { ReadDirective(name, rest, found); }, [](auto) {});
  for (const std::string_view use : kUncacheableUses) {
    if (Contains(code, use)) found.uncacheable_use = use.substr(0, use.find(" \\"));
  }
  return found;
}

bool IsRepeatable(std::string_view code) {
  bool is_repeatable = true;
  std::string statements;
  ForEachLine(
      code,
      [&](std::string_view name, std::string_view rest) {
        is_repeatable &=
            name.starts_with("if") || name.starts_with("el") || name == "endif" ||
            name == "error" || (name == "include" && rest.starts_with('<')) ||
            (name == "pragma" && (Contains(rest, "once") || Contains(rest, "system_")));
      },
      [&](std::string_view line) { statements.append(line).push_back(' '); });
  for (std::string_view rest = SkipBlanks(statements); is_repeatable && !rest.empty();) {
    const size_t end = rest.find_first_of(";{}");
    if (end == kNone) return false;
    const std::string_view first = LeadingName(rest);
    const bool declares = first == "struct" || first == "class" || first == "using";
    is_repeatable = end == 0 || (rest[end] == '{' ? first == "namespace" : declares);
    rest = SkipBlanks(rest.substr(end + 1));
  }
  return is_repeatable;
}

std::vector<std::string_view> NamesIn(std::string_view text) {
  std::vector<std::string_view> names;
  while (!text.empty()) {
    const std::string_view name = LeadingName(text);
    if (!name.empty()) names.push_back(name);
    text.remove_prefix(std::max<size_t>(name.size(), 1));
  }
  return names;
}

bool Mentions(std::string_view code, const Names& names) {
  return std::ranges::any_of(NamesIn(code), [&](auto name) { return names.contains(name); });
}

Names WithMacrosThatUse(Names names, std::string_view definitions, std::string_view exception) {
  // A search of the whole text is far quicker than cutting it into names, and few macros qualify.
  for (std::vector<std::string_view> pending(names.begin(), names.end()); !pending.empty();) {
    const std::string_view name = pending.back();
    pending.pop_back();
    for (size_t end = 0; (end = After(definitions, end, name)) < definitions.size();) {
      const size_t start = end - name.size();
      if (IsNameCharacter(definitions[end]) || start == 0) continue;
      if (IsNameCharacter(definitions[start - 1])) continue;
      const size_t line = definitions.rfind('\n', start) + 1;
      const std::string_view macro = LeadingName(definitions.substr(line));
      if (macro != exception && !macro.empty() && names.insert(macro).second) {
        pending.push_back(macro);
      }
    }
  }
  return names;
}

std::string_view LeadingName(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, IsNameCharacter) - text.begin());
}

}  // namespace kerncache::cc
