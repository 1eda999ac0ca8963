// The methods of Client that store values.

#include "client/cpp/connection.h"
#include "client/cpp/local_files.h"
#include "client/cpp/requests.h"
#include "common/files.h"
#include "fmt/core.h"
#include "kerncache/client.h"

namespace kerncache {
namespace {

// Sends one value in messages of a chunk each. Unless Finish() is reached, the call is cancelled
// and the daemon publishes nothing.
class Upload {
 public:
  Upload(Rpc& rpc, const v1::PutHeader& header, uint64_t size, const ProgressCallback& on_progress)
      : rpc_(rpc), size_(size), on_progress_(on_progress) {
    *request_.mutable_header() = header;
  }

  absl::Status Append(std::string_view bytes) {
    KC_RETURN_IF_ERROR(refusal_);
    appended_ += bytes.size();
    if (appended_ > size_) return WrongSize();
    while (!bytes.empty()) {
      if (request_.data().size() == kChunkSize) KC_RETURN_IF_ERROR(Flush());
      const std::string_view piece = bytes.substr(0, kChunkSize - request_.data().size());
      request_.mutable_data()->append(piece);
      bytes.remove_prefix(piece.size());
    }
    return absl::OkStatus();
  }

  absl::Status Finish(v1::Entry& entry) {
    KC_RETURN_IF_ERROR(refusal_);
    if (appended_ != size_) return WrongSize();
    if (rpc_.WriteLast(request_)) rpc_.Read(entry);
    KC_RETURN_IF_ERROR(rpc_.Finish());
    if (on_progress_) on_progress_(size_, size_);
    return absl::OkStatus();
  }

 private:
  absl::Status Flush() {
    if (!rpc_.Write(request_)) {
      refusal_ = rpc_.Finish();
      refusal_.Update(absl::InternalError("the daemon ended the upload early"));
      return refusal_;
    }
    sent_ += request_.data().size();
    request_.Clear();
    if (on_progress_) on_progress_(sent_, size_);
    return absl::OkStatus();
  }

  absl::Status WrongSize() const {
    return absl::InvalidArgumentError(
        fmt::format("the files have {} bytes, but {} were produced", size_, appended_));
  }

  Rpc& rpc_;
  const uint64_t size_;
  const ProgressCallback& on_progress_;
  v1::PutRequest request_;
  uint64_t appended_ = 0;
  uint64_t sent_ = 0;
  absl::Status refusal_;
};

}  // namespace

absl::StatusOr<v1::Entry> Client::PutStream(const v1::Key& key, std::span<const v1::File> files,
                                            absl::FunctionRef<absl::Status(ByteSink)> produce,
                                            const PutOptions& options) const {
  KC_ASSIGN_OR_RETURN(const v1::PutHeader header,
                      MakePutHeader(key, files, options, connection_->options()));
  KC_ASSIGN_OR_RETURN(const uint64_t size, CheckFiles(header.files()));
  v1::Entry entry;
  KC_RETURN_IF_ERROR(
      connection_->Invoke(*v1::PutRequest::descriptor(), [&](const std::shared_ptr<Rpc>& rpc) {
        Upload upload(*rpc, header, size, options.on_progress);
        KC_RETURN_IF_ERROR(produce([&](std::string_view bytes) { return upload.Append(bytes); }));
        return upload.Finish(entry);
      }));
  return entry;
}

absl::StatusOr<v1::Entry> Client::Put(const v1::Key& key, std::string_view bytes,
                                      const PutOptions& options) const {
  v1::File file;
  file.set_size(bytes.size());
  const auto produce = [&](ByteSink sink) { return sink(bytes); };
  return PutStream(key, {&file, 1}, produce, options);
}

absl::StatusOr<v1::Entry> Client::PutPath(const v1::Key& key, const std::filesystem::path& path,
                                          const PutOptions& options) const {
  KC_ASSIGN_OR_RETURN(const std::vector<v1::File> files, ListFiles(path));
  const auto produce = [&](ByteSink sink) { return ReadFiles(path, files, sink); };
  return PutStream(key, files, produce, options);
}

}  // namespace kerncache
