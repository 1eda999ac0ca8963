#ifndef KERNCACHE_SERVER_RESP_PARSER_H_
#define KERNCACHE_SERVER_RESP_PARSER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kerncache::resp {

// Cuts a client's bytes into commands, wherever they happen to be split. Not thread-safe.
//
//   command = "*" count CRLF { "$" size CRLF bytes CRLF }  |  words-with-spaces [CR] LF
//
// It keeps at most about 1 MiB. The one thing that may be larger, the value of a SET, passes
// through in pieces and is left empty among the command's words.
class Parser {
 public:
  enum class Event {
    kNeedsInput,  // The input is used up.
    kCommand,     // See words().
    kValueStart,  // A long value follows. See value_size(), and the first two words().
    kValuePiece,  // See piece(), which points into the input.
    kMalformed,   // See error(). The parser is of no further use.
  };

  // Takes bytes from the front of `input`, up to the next event.
  Event Next(std::string_view& input);

  // Call between events. Frees the last command, and returns the most that the one under way takes.
  uint64_t Trim();

  const std::vector<std::string>& words() const { return words_; }
  uint64_t value_size() const { return left_; }
  std::string_view piece() const { return piece_; }
  const std::string& error() const { return error_; }

 private:
  enum class State { kCommandLine, kSizeLine, kWord, kLongValue, kWordEnd };

  Event OnLine(std::string_view line);
  Event OnCommandLine(std::string_view line);
  Event OnInlineCommand(std::string_view line);
  Event OnSizeLine(std::string_view line);
  Event Malformed(std::string error);

  State state_ = State::kCommandLine;
  std::string partial_line_;
  std::vector<std::string> words_;
  size_t word_count_ = 0;
  uint64_t command_size_ = 0;
  uint64_t left_ = 0;  // Of the current word.
  std::string_view piece_;
  std::string error_;
};

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_PARSER_H_
