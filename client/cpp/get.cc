// The methods of Client that fetch values.

#include <zstd.h>

#include <algorithm>

#include "client/cpp/connection.h"
#include "client/cpp/requests.h"
#include "client/cpp/staging.h"
#include "common/files.h"
#include "common/text.h"
#include "fmt/core.h"
#include "kerncache/client.h"

namespace kerncache {
namespace {

using MaybeBytes = absl::StatusOr<std::optional<std::string>>;

constexpr int kMaxBatchKeys = 1000;
// With the largest request on top, a batch stays under gRPC's 4 MiB.
constexpr size_t kMaxBatchBytes = 3 * kMiB;

absl::Status BadReply(std::string_view fault) {
  return absl::InternalError(fmt::format("the daemon's reply {}", fault));
}

bool IsMiss(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status);
}

// Unpacks the messages of one value, and makes sure that they add up to it.
class ValueDecoder {
 public:
  ValueDecoder(absl::FunctionRef<absl::Status(const v1::Entry&)> on_entry, ByteSink on_bytes)
      : on_entry_(on_entry), on_bytes_(on_bytes) {}

  absl::Status Consume(const v1::GetResponse& response) {
    if (!entry_) {
      const absl::StatusOr<uint64_t> size = CheckFiles(response.entry().files());
      if (!size.ok()) return BadReply(fmt::format("is refused: {}", Message(size.status())));
      if (!response.has_entry() || *size != response.entry().size()) {
        return BadReply("does not describe its value");
      }
      entry_ = response.entry();
      KC_RETURN_IF_ERROR(on_entry_(*entry_));
    }
    for (const v1::Chunk& chunk : response.chunks()) {
      KC_ASSIGN_OR_RETURN(const std::string_view bytes, Decode(chunk));
      received_ += bytes.size();
      if (received_ > entry_->size()) return BadReply("is longer than its value");
      KC_RETURN_IF_ERROR(on_bytes_(bytes));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Entry> Finish() {
    if (!entry_ || received_ != entry_->size()) return BadReply("is cut short");
    return *std::move(entry_);
  }

  void Report(const ProgressCallback& on_progress) const {
    if (on_progress && entry_) on_progress(received_, entry_->size());
  }

 private:
  absl::StatusOr<std::string_view> Decode(const v1::Chunk& chunk) {
    if (chunk.codec() == v1::Chunk::RAW) return std::string_view{chunk.data()};
    if (chunk.codec() != v1::Chunk::ZSTD) return BadReply("uses an unknown codec");
    buffer_.resize(std::min(entry_->size(), kChunkSize));
    const size_t size =
        ZSTD_decompress(buffer_.data(), buffer_.size(), chunk.data().data(), chunk.data().size());
    if (ZSTD_isError(size) != 0) {
      return BadReply(fmt::format("cannot be decompressed: {}", ZSTD_getErrorName(size)));
    }
    return std::string_view(buffer_.data(), size);
  }

  absl::FunctionRef<absl::Status(const v1::Entry&)> on_entry_;
  ByteSink on_bytes_;
  std::optional<v1::Entry> entry_;
  uint64_t received_ = 0;
  std::string buffer_;
};

// Collects plain bytes. Its two calls serve as a decoder's `on_entry` and `on_bytes`.
struct Collector {
  absl::Status operator()(const v1::Entry& entry) const {
    if (!IsPlainBytes(entry.files())) {
      return absl::FailedPreconditionError(
          fmt::format("{} is a directory, not plain bytes", Quote(entry.key().name())));
    }
    value.reserve(entry.size());
    return absl::OkStatus();
  }

  absl::Status operator()(std::string_view bytes) const {
    value += bytes;
    return absl::OkStatus();
  }

  std::string& value;
};

MaybeBytes DecodeResult(const v1::BatchGetResponse::Result& result) {
  const absl::Status status(static_cast<absl::StatusCode>(result.code()), result.message());
  if (IsMiss(status)) return std::nullopt;
  KC_RETURN_IF_ERROR(status);
  std::string value;
  const Collector collect{value};
  ValueDecoder decoder(collect, collect);
  KC_RETURN_IF_ERROR(decoder.Consume(result.value()));
  KC_RETURN_IF_ERROR(decoder.Finish().status());
  return value;
}

// Returns a request for as many of the first `keys` as fit into one.
absl::StatusOr<v1::BatchGetRequest> MakeBatch(std::span<const v1::Key> keys,
                                              const GetOptions& options, Connection& connection) {
  v1::BatchGetRequest batch;
  size_t bytes = 0;
  for (const v1::Key& key : keys) {
    KC_ASSIGN_OR_RETURN(v1::GetRequest request, MakeGetRequest(key, options, connection));
    bytes += request.ByteSizeLong();
    *batch.add_requests() = std::move(request);
    if (batch.requests_size() == kMaxBatchKeys || bytes > kMaxBatchBytes) break;
  }
  return batch;
}

}  // namespace

absl::StatusOr<std::optional<v1::Entry>> Client::GetStream(
    const v1::Key& key, absl::FunctionRef<absl::Status(const v1::Entry&)> on_entry,
    ByteSink on_bytes, const GetOptions& options) const {
  KC_ASSIGN_OR_RETURN(const auto request, MakeGetRequest(key, options, *connection_));
  ValueDecoder decoder(on_entry, on_bytes);
  absl::Status consumed;
  const absl::Status call =
      connection_->Stream<v1::GetResponse>(request, [&](const v1::GetResponse& response) {
        consumed = decoder.Consume(response);
        decoder.Report(options.on_progress);
        return consumed;
      });
  KC_RETURN_IF_ERROR(consumed);  // Whatever its code, the caller's own error is no miss.
  if (IsMiss(call)) return std::nullopt;
  KC_RETURN_IF_ERROR(call);
  KC_ASSIGN_OR_RETURN(v1::Entry entry, decoder.Finish());
  return entry;
}

MaybeBytes Client::Get(const v1::Key& key, const GetOptions& options) const {
  std::string value;
  const Collector collect{value};
  KC_ASSIGN_OR_RETURN(const auto entry, GetStream(key, collect, collect, options));
  if (!entry) return std::nullopt;
  return value;
}

absl::StatusOr<std::optional<v1::Entry>> Client::GetPath(const v1::Key& key,
                                                         const std::filesystem::path& path,
                                                         const GetOptions& options) const {
  ValueWriter writer;
  const auto open = [&](const v1::Entry& entry) {
    return writer.Open(path, entry.files(), options.replace_directory);
  };
  const auto append = [&](std::string_view bytes) { return writer.Append(bytes); };
  KC_ASSIGN_OR_RETURN(std::optional<v1::Entry> entry, GetStream(key, open, append, options));
  if (entry) KC_RETURN_IF_ERROR(writer.Publish());
  return entry;
}

absl::StatusOr<std::vector<MaybeBytes>> Client::BatchGet(std::span<const v1::Key> keys,
                                                         const GetOptions& options) const {
  std::vector<MaybeBytes> values;
  while (values.size() < keys.size()) {
    KC_ASSIGN_OR_RETURN(const v1::BatchGetRequest batch,
                        MakeBatch(keys.subspan(values.size()), options, *connection_));
    KC_ASSIGN_OR_RETURN(const auto response, connection_->Call<v1::BatchGetResponse>(batch));
    if (response.results_size() != batch.requests_size()) return BadReply("leaves out keys");

    for (const v1::BatchGetResponse::Result& result : response.results()) {
      const bool too_large = result.code() == 0 && !result.has_value();
      values.push_back(too_large ? Get(keys[values.size()], options) : DecodeResult(result));
      // One wait for a frozen daemon, not one for each key.
      if (absl::IsDeadlineExceeded(values.back().status())) return values.back().status();
    }
  }
  return values;
}

}  // namespace kerncache
