#include "client/cc/directives.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"

namespace kerncache::cc {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kBlanks = " \t\r\f\v";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kUncacheableUses[] = {"__DATE__", "__TIME__",      "__TIMESTAMP__",
                                                 ".incbin",  ".include \\\"", "__has_embed"};

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::string_view SkipBlanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

bool Contains(std::string_view text, std::string_view part) {
  return memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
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

// Libraries hide __has_include in macros of their own. So in a condition, any macro's argument that
// looks like a header's name counts.
void FindTests(std::string_view line, bool is_condition, std::vector<Operand>& operands) {
  for (size_t open = 0; (open = line.find('(', open)) != kNone; ++open) {
    std::string_view before = line.substr(0, open);
    before = before.substr(0, before.find_last_not_of(kBlanks) + 1);
    size_t start = before.size();
    while (start > 0 && IsNameCharacter(before[start - 1])) --start;
    const std::string macro = absl::AsciiStrToLower(std::string(before.substr(start)));
    const bool is_named = macro.find("has_include") != kNone;
    if (!is_named && !is_condition) continue;

    Operand operand = ParseOperand(line.substr(open + 1, line.find(')', open) - open - 1));
    // In a definition, a bare name is the macro's parameter.
    if (operand.form == Operand::Form::kMacro && !(is_named && is_condition)) continue;
    operand.is_test = true;
    operand.is_next = macro.find("include_next") != kNone;
    operands.push_back(std::move(operand));
  }
}

void ReadDirective(std::string_view line, Directives& found) {
  const std::string_view name = LeadingName(line);
  const std::string_view rest = SkipBlanks(line.substr(name.size()));
  if (name == "include" || name == "include_next" || name == "import") {
    found.operands.push_back(ParseOperand(rest));
    found.operands.back().is_next = name == "include_next";
  } else if (name == "if" || name == "elif") {
    FindTests(rest, /*is_condition=*/true, found.operands);
  } else if (name == "define") {
    found.definitions.append(rest).push_back('\n');
    if (Contains(rest, "has_include") || Contains(rest, "HAS_INCLUDE")) {
      FindTests(rest, /*is_condition=*/false, found.operands);
    }
  } else if (name == "pragma") {
    found.has_pragma_once |= LeadingName(rest) == "once";
  } else if (name == "embed") {
    found.uncacheable_use = "#embed";
  }
}

}  // namespace

Directives ScanDirectives(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  const std::string code = WithoutComments(JoinContinuedLines(text));
  Directives found;
  for (std::string_view rest = code; !rest.empty();) {
    const size_t end = std::min(rest.find('\n'), rest.size() - 1) + 1;
    const std::string_view line =
        SkipBlanks(rest.substr(0, end - rest.substr(0, end).ends_with('\n')));
    if (line.starts_with('#') || line.starts_with("%:")) {
      ReadDirective(SkipBlanks(line.substr(line[0] == '#' ? 1 : 2)), found);
    } else {
      found.has_code |= !line.empty();
    }
    rest.remove_prefix(end);
  }
  for (const std::string_view uncacheable_use : kUncacheableUses) {
    if (Contains(code, uncacheable_use))
      found.uncacheable_use = uncacheable_use.substr(0, uncacheable_use.find(' '));
  }
  return found;
}

Operand ParseOperand(std::string_view text) {
  text = SkipBlanks(text);
  const bool is_angled = text.starts_with('<');
  const size_t end =
      is_angled || text.starts_with('"') ? text.find(is_angled ? '>' : '"', 1) : kNone;
  if (end == kNone) {
    return {Operand::Form::kMacro, std::string(text.substr(0, text.find_last_not_of(kBlanks) + 1))};
  }
  return {is_angled ? Operand::Form::kAngled : Operand::Form::kQuoted,
          std::string(text.substr(1, end - 1))};
}

std::string_view LeadingName(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, IsNameCharacter) - text.begin());
}

}  // namespace kerncache::cc
