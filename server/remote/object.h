// The format of an entry in a bucket or a directory: one object, which depends on no other.
//
//   object = size record signature { chunk }
//
// `size` is that of `record`, as 8 bytes with the most significant first. `record` is a
// store.Record that includes the key, and each chunk's SHA-256. `signature` is the HMAC-SHA-256,
// under the cluster secret, of "kerncache entry 1\n" and the record. The chunks are those of the
// record's pieces, in order and encoded as on disk.

#ifndef KERNCACHE_SERVER_REMOTE_OBJECT_H_
#define KERNCACHE_SERVER_REMOTE_OBJECT_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/store/record.pb.h"

namespace kerncache::remote {

// The names of objects, after the bucket's prefix or the directory's path.
std::string EntriesPrefix(const std::string& space, const std::optional<std::string>& config_hash);
std::string EntryObject(const v1::Key& key);
std::string LeaseObject(const v1::Key& key);
bool IsEntryObject(std::string_view name);
bool IsLeaseOrProbeObject(std::string_view name);
inline constexpr char kFormatPrefix[] = "v1/";
inline constexpr char kProbePrefix[] = "v1/probes/";
inline constexpr char kSecretCheckObject[] = "v1/secret-check";

// Returns that object's content: a hash of the empty record's signature, which does not reveal the
// secret.
std::string SecretCheck(std::string_view secret);

// Returns 16 hexadecimal digits that no other node will choose.
std::string RandomName();

// Returns all of an object that comes before its chunks.
std::string EncodeHead(const store::Record& record, std::string_view secret);

// Takes an object apart as it arrives. Whatever is wrong with it is DATA_LOSS. Not thread-safe.
class ObjectParser {
 public:
  // `name` is where the object was found, so that none can pose as another.
  ObjectParser(std::string name, std::string secret)
      : name_(std::move(name)), secret_(std::move(secret)) {}

  // Takes bytes from the front of `input`, until it is used up or there is a record.
  absl::Status ReadHead(std::string_view& input);

  // Null until the head is whole and its signature has been checked.
  const store::Record* record() const { return record_ ? &*record_ : nullptr; }

  // Takes all of `input`, and passes on each piece of the value that proves right.
  absl::Status ReadPieces(std::string_view input,
                          absl::FunctionRef<absl::Status(std::string_view)> on_piece);

  bool done() const { return record_ && next_piece_ == record_->pieces_size(); }

 private:
  // Moves input to `buffer_`, and returns whether that has reached `size`.
  bool Gather(std::string_view& input, size_t size);

  const std::string name_;
  const std::string secret_;
  std::string buffer_;
  std::optional<store::Record> record_;
  int next_piece_ = 0;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_OBJECT_H_
