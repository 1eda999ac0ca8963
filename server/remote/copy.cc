#include "server/remote/copy.h"

#include <algorithm>

#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

bool Supersedes(const store::Record& a, const store::Record& b) {
  auto same_file = [](const v1::File& x, const v1::File& y) {
    return x.path() == y.path() && x.size() == y.size() && x.type() == y.type();
  };
  auto same_piece = [](const store::Piece& x, const store::Piece& y) {
    return x.sha256() == y.sha256() && x.data() == y.data();
  };
  return FromProto(a.entry().create_time()) > FromProto(b.entry().create_time()) &&
         !(std::ranges::equal(a.entry().files(), b.entry().files(), same_file) &&
           std::ranges::equal(a.pieces(), b.pieces(), same_piece));
}

// Streams an object into `take`, until that fails or returns false. Returns whether it exists.
absl::StatusOr<bool> Download(Bucket& bucket, const std::string& name,
                              absl::FunctionRef<absl::StatusOr<bool>(std::string_view)> take) {
  absl::StatusOr<bool> wants_more = true;
  auto sink = [&](std::string_view bytes) { return (wants_more = take(bytes)).value_or(false); };
  KC_ASSIGN_OR_RETURN(
      const Response response,
      bucket.Send({.method = "GET", .object = bucket.options().prefix + name, .sink = sink}));
  KC_RETURN_IF_ERROR(wants_more.status());
  return response.ok();
}

absl::Status CutShort() { return absl::DataLossError("it is cut short"); }

}  // namespace

absl::StatusOr<bool> CopyFromBucket(Bucket& bucket, store::Store& store, const v1::Key& key,
                                    const std::optional<store::Reader>& local) {
  ObjectParser parser(EntryObject(key), bucket.options().cluster_secret);
  std::optional<store::Upload> upload;
  auto take = [&](std::string_view bytes) -> absl::StatusOr<bool> {
    KC_RETURN_IF_ERROR(parser.ReadHead(bytes));
    const store::Record* record = parser.record();
    if (record == nullptr) return true;
    if (!upload) {
      v1::PutHeader header = store::HeaderFor(record->entry(), store.now());
      header.set_pinned(false);  // Each node's space is its own to give away.
      const bool expired = FromProto(header.lifetime()) < absl::ZeroDuration();
      if (expired || (local && !Supersedes(*record, local->record()))) return false;
      KC_ASSIGN_OR_RETURN(upload, store.BeginUpload(header, record->entry().writer()));
    }
    KC_RETURN_IF_ERROR(parser.ReadPieces(bytes, [&](auto piece) { return upload->Append(piece); }));
    return true;
  };
  KC_ASSIGN_OR_RETURN(const bool exists, Download(bucket, EntryObject(key), take));
  if (!exists || (parser.record() != nullptr && !upload)) return false;
  if (!parser.done()) return CutShort();

  upload->ReplaceOnly(local ? local->entry().checksum() : 0);
  KC_RETURN_IF_ERROR(std::move(*upload).Commit().status());
  return true;
}

absl::Status CopyToBucket(Bucket& bucket, store::Store& store, const v1::Key& key) {
  KC_RETURN_IF_ERROR(bucket.failure());
  KC_ASSIGN_OR_RETURN(const std::optional<store::Reader> reader, store.Peek(key));
  if (!reader) return absl::NotFoundError("the entry has gone");
  const store::Record& record = reader->record();
  int next = -1;
  auto append = [&](std::string& bytes) -> absl::StatusOr<bool> {
    if (next < 0) {
      bytes += EncodeHead(record, bucket.options().cluster_secret);
    } else if (record.pieces(next).data().empty()) {
      KC_ASSIGN_OR_RETURN(const std::string chunk, reader->EncodedChunk(record.pieces(next)));
      bytes += chunk;
    }
    return ++next < record.pieces_size();
  };
  return bucket.Put(bucket.options().prefix + EntryObject(key), append);
}

absl::Status DeleteFromBucket(Bucket& bucket, const v1::Key& key) {
  KC_ASSIGN_OR_RETURN(const Response response,
                      bucket.Send({"DELETE", bucket.options().prefix + EntryObject(key)}));
  if (response.ok() || response.status == 404) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("the store answers DELETE with {}", response.status));
}

absl::StatusOr<std::optional<v1::Entry>> DescribeObject(Bucket& bucket, const std::string& name) {
  // Reading a small object to its end costs less than the connection that stopping would.
  constexpr size_t kWorthFinishing = 256 * kKiB;
  ObjectParser parser(name, bucket.options().cluster_secret);
  size_t received = 0;
  auto take = [&](std::string_view bytes) -> absl::StatusOr<bool> {
    received += bytes.size();
    KC_RETURN_IF_ERROR(parser.ReadHead(bytes));
    return parser.record() == nullptr || received < kWorthFinishing;
  };
  KC_ASSIGN_OR_RETURN(const bool exists, Download(bucket, name, take));
  if (!exists) return std::nullopt;
  if (parser.record() == nullptr) return CutShort();
  return parser.record()->entry();
}

}  // namespace kerncache::remote
