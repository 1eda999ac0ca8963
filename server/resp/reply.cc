#include "server/resp/reply.h"

#include "common/status.h"
#include "common/text.h"
#include "common/units.h"

namespace kerncache::resp {
namespace {

// A value of up to this size is copied into the text. The second is about what a LongValue takes.
constexpr uint64_t kMaxCopiedValue = 16 * kKiB;
constexpr uint64_t kMaxCopiedIntoBacklog = 2 * kKiB;

}  // namespace

void Reply::Simple(std::string_view simple) { Line('+', simple); }
void Reply::Error(std::string_view error) { Line('-', Printable(error)); }
void Reply::Error(const absl::Status& status) { Error("ERR " + std::string(Message(status))); }

void Reply::Integer(int64_t number) { Line(':', std::to_string(number)); }
void Reply::Array(size_t size) { Line('*', std::to_string(size)); }

void Reply::Bulk(std::string_view bytes) {
  Line('$', std::to_string(bytes.size()));
  text.append(bytes).append("\r\n");
}

void Reply::Map(size_t pairs) {
  if (protocol_ == 3) return Line('%', std::to_string(pairs));
  Array(2 * pairs);
}

void Reply::Heartbeat() {
  if (protocol_ != 3) return;
  Line('>', "2");
  Bulk("kerncache");
  Bulk("waiting");
}

void Reply::Value(cache::Download value) {
  if (value.entry().size() > (is_backed_up ? kMaxCopiedIntoBacklog : kMaxCopiedValue)) {
    long_memory_ += text.capacity() + 2 * sizeof(LongValue) + value.memory();
    long_values.push_back({std::exchange(text, {}), std::move(value), NullText()});
    return;
  }
  const size_t start = text.size();
  Line('$', std::to_string(value.entry().size()));
  while (!value.done()) {
    const absl::StatusOr<store::Bytes> piece = value.Next();
    if (!piece.ok()) {
      text.resize(start);
      return Null();
    }
    text += **piece;
  }
  text += "\r\n";
}

Reply Reply::Take() {
  Reply taken;
  taken.long_values.swap(long_values);
  taken.text.swap(text);
  if (taken.text.capacity() > 2 * taken.text.size()) taken.text.shrink_to_fit();
  taken.long_memory_ = std::exchange(long_memory_, 0);
  return taken;
}

void Reply::Line(char type, std::string_view rest) {
  text.append(1, type).append(rest).append("\r\n");
}

}  // namespace kerncache::resp
