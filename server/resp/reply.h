#ifndef KERNCACHE_SERVER_RESP_REPLY_H_
#define KERNCACHE_SERVER_RESP_REPLY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/cache/transfers.h"

namespace kerncache::resp {

// Replies on their way to one client, in RESP2 or RESP3. Not thread-safe.
class Reply {
 public:
  // A value that is read only as the client takes it, and the text that comes before it.
  struct LongValue {
    std::string text_before;
    cache::Download value;
    std::string_view if_damaged;
  };

  // From this memory() on, replies should be sent before more are added.
  static constexpr size_t kFull = 64 << 10;

  int protocol() const { return protocol_; }
  void set_protocol(int version) { protocol_ = version; }

  void Ok() { Simple("OK"); }
  void Simple(std::string_view text);
  void Error(std::string_view text);  // Starts with the kind of error, such as "ERR".
  void Error(const absl::Status& status);
  void Integer(int64_t number);
  void Bulk(std::string_view bytes);
  void Null() { text += NullText(); }
  void Array(size_t size);
  void Map(size_t pairs);

  // Keeps a waiting client's read from timing out. RESP2 has no way to, so there it adds nothing.
  void Heartbeat();

  // A bulk string, or a null if the value proves damaged.
  void Value(cache::Download value);

  // What all of this keeps in memory.
  size_t memory() const { return text.size() + long_memory_; }

  // Returns the replies so far, and starts afresh.
  Reply Take();

  // While the client is behind, only the smallest values are copied.
  bool is_backed_up = false;

  // To be sent in this order.
  std::vector<LongValue> long_values;
  std::string text;

 private:
  std::string_view NullText() const { return protocol_ == 3 ? "_\r\n" : "$-1\r\n"; }
  void Line(char type, std::string_view rest);

  int protocol_ = 2;
  size_t long_memory_ = 0;
};

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_REPLY_H_
