#include "server/resp/parser.h"

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <optional>
#include <sstream>

#include "absl/strings/match.h"
#include "common/text.h"
#include "common/units.h"

namespace kerncache::resp {
namespace {

constexpr uint64_t kMaxLineSize = 64 * kKiB;
constexpr int64_t kMaxWords = 32768;
constexpr uint64_t kMaxCommandSize = kMiB;
constexpr int64_t kMaxShortValueSize = 64 * kKiB;

std::optional<int64_t> ParseNumber(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

Parser::Event Parser::Next(std::string_view& input) {
  while (!input.empty()) {
    if (state_ == State::kWord || state_ == State::kLongValue) {
      const bool is_long = state_ == State::kLongValue;
      piece_ = input.substr(0, left_);
      input.remove_prefix(piece_.size());
      left_ -= piece_.size();
      if (left_ == 0) state_ = State::kWordEnd;
      if (is_long) return Event::kValuePiece;
      words_.back() += piece_;
      continue;
    }

    const size_t end = input.find('\n');
    std::string_view line = input.substr(0, end);
    input.remove_prefix(std::min(line.size() + 1, input.size()));
    if (partial_line_.size() + line.size() > kMaxLineSize)
      return Malformed("too big inline request");
    if (end == std::string_view::npos || !partial_line_.empty()) line = partial_line_.append(line);
    if (end == std::string_view::npos) break;
    if (line.ends_with('\r')) line.remove_suffix(1);
    const Event event = OnLine(line);
    partial_line_.clear();
    if (event != Event::kNeedsInput) return event;
  }
  return Event::kNeedsInput;
}

uint64_t Parser::Trim() {
  constexpr size_t kFewWords = 16;
  constexpr size_t kPerWord = 2 * sizeof(std::string);
  if (partial_line_.empty()) partial_line_.shrink_to_fit();
  if (state_ != State::kCommandLine) {
    return command_size_ + kPerWord * word_count_ + partial_line_.size();
  }
  words_.clear();
  if (words_.capacity() > kFewWords) words_.shrink_to_fit();
  return partial_line_.size() * kPerWord / 2;
}

Parser::Event Parser::OnLine(std::string_view line) {
  if (state_ == State::kCommandLine) return OnCommandLine(line);
  if (state_ == State::kSizeLine) return OnSizeLine(line);
  if (!line.empty()) return Malformed("bulk string is longer than its length");
  const bool complete = words_.size() == word_count_;
  state_ = complete ? State::kCommandLine : State::kSizeLine;
  return complete ? Event::kCommand : Event::kNeedsInput;
}

Parser::Event Parser::OnCommandLine(std::string_view line) {
  words_.clear();
  if (!line.starts_with('*')) return OnInlineCommand(line);
  const std::optional<int64_t> count = ParseNumber(line.substr(1));
  if (!count || *count > kMaxWords) return Malformed("invalid multibulk length");
  if (*count > 0) {
    word_count_ = *count;
    command_size_ = 0;
    state_ = State::kSizeLine;
  }
  return Event::kNeedsInput;
}

Parser::Event Parser::OnInlineCommand(std::string_view line) {
  std::istringstream stream{std::string(line)};
  while (!(stream >> std::ws).eof()) {
    if (!(stream >> std::quoted(words_.emplace_back()))) {
      return Malformed("unbalanced quotes in request");
    }
  }
  return words_.empty() ? Event::kNeedsInput : Event::kCommand;
}

Parser::Event Parser::OnSizeLine(std::string_view line) {
  if (!line.starts_with('$')) return Malformed("expected '$', got " + Quote(line.substr(0, 1)));
  const std::optional<int64_t> size = ParseNumber(line.substr(1));
  if (!size || *size < 0 || *size > static_cast<int64_t>(64 * kGiB)) {
    return Malformed("invalid bulk length");
  }
  left_ = *size;
  words_.emplace_back();
  if (*size > kMaxShortValueSize && words_.size() == 3 &&
      absl::EqualsIgnoreCase(words_[0], "set")) {
    state_ = State::kLongValue;
    return Event::kValueStart;
  }
  command_size_ += left_;
  if (command_size_ > kMaxCommandSize) {
    return Malformed("invalid bulk length: apart from the value of a SET, the limit is 1 MiB");
  }
  words_.back().reserve(left_);
  state_ = State::kWord;
  return Event::kNeedsInput;
}

Parser::Event Parser::Malformed(std::string error) {
  error_ = std::move(error);
  return Event::kMalformed;
}

}  // namespace kerncache::resp
