#include <deque>

#include "common/files.h"
#include "common/status.h"
#include "fmt/core.h"
#include "kerncache/v1/cache.grpc.pb.h"
#include "server/cache/catalog.h"
#include "server/rpc/services.h"

namespace kerncache::rpc {
namespace {

using Caller = cache::Caller;

constexpr int kMaxBatchSize = 1000;
constexpr size_t kMaxBatchBytes = 3 * kMiB;
constexpr size_t kChunkFraming = 8;

// Adds pieces to `response` until it has about `size` bytes, or the value ends.
absl::Status Fill(cache::Download& download, bool compressed, size_t size,
                  v1::GetResponse& response) {
  for (size_t used = response.ByteSizeLong(); !download.done() && used < size;) {
    v1::Chunk& chunk = *response.add_chunks();
    if (compressed) {
      KC_ASSIGN_OR_RETURN(chunk, download.NextCompressed());
    } else {
      KC_ASSIGN_OR_RETURN(const store::Bytes bytes, download.Next());
      chunk.set_data(*bytes);
    }
    used += chunk.data().size() + kChunkFraming;
  }
  return absl::OkStatus();
}

// One Lease call. It owns itself, and occupies no thread.
class LeaseStream : public grpc::ServerWriteReactor<v1::LeaseEvent>, public cache::LeaseListener {
 public:
  LeaseStream(cache::Cache& cache, const absl::StatusOr<Caller>& caller,
              const v1::LeaseRequest& request)
      : uncounted_run_(caller.ok() ? caller->run : nullptr) {
    auto ticket = caller.ok() ? cache.Lease(*caller, request, this) : caller.status();
    if (ticket.ok()) {
      ticket_ = *std::move(ticket);
    } else {
      End(ToGrpc(ticket.status()));
    }
  }

  void OnEvent(const v1::LeaseEvent& event) override {
    const absl::MutexLock lock(&mu_);
    if (end_) return;
    if (uncounted_run_ != nullptr && event.state() == v1::LeaseEvent::WAITING) {
      std::exchange(uncounted_run_, nullptr)->CountWait();
    }
    // A caller that does not read is owed each state, but not each repetition.
    if (!unsent_.empty() && unsent_.back().state() == event.state()) return;
    unsent_.push_back(event);
    if (unsent_.size() == 1) StartWrite(&unsent_.front());
  }

  void OnWriteDone(bool ok) override {
    std::optional<grpc::Status> end;
    {
      const absl::MutexLock lock(&mu_);
      unsent_.pop_front();
      if (!ok) unsent_.clear();
      if (!unsent_.empty()) return StartWrite(&unsent_.front());
      if (!ok && !end_) end_ = grpc::Status::CANCELLED;
      end = end_;
    }
    if (end) Finish(*end);
  }

  void OnEnd() override { End(grpc::Status::OK); }
  void OnCancel() override { End(grpc::Status::CANCELLED); }
  void OnDone() override {
    ticket_.reset();
    delete this;
  }

 private:
  // Finishes the call, once what is unsent has gone.
  void End(const grpc::Status& status) {
    {
      const absl::MutexLock lock(&mu_);
      if (end_) return;
      end_ = status;
      if (!unsent_.empty()) return;
    }
    Finish(status);
  }

  absl::Mutex mu_;
  std::shared_ptr<cache::Run> uncounted_run_ ABSL_GUARDED_BY(mu_);  // Null once it has waited.
  std::deque<v1::LeaseEvent> unsent_ ABSL_GUARDED_BY(mu_);          // The first is being written.
  std::optional<grpc::Status> end_ ABSL_GUARDED_BY(mu_);
  std::unique_ptr<cache::Leases::Ticket> ticket_;
};

class CacheService final : public v1::Cache::WithCallbackMethod_Lease<
                               v1::Cache::WithStreamedUnaryMethod_BatchGet<v1::Cache::Service>> {
 public:
  CacheService(Gate* gate, cache::Cache* cache) : gate_(*gate), cache_(*cache) {}

  grpc::Status Get(grpc::ServerContext* context, const v1::GetRequest* request,
                   grpc::ServerWriter<v1::GetResponse>* stream) override {
    return gate_.Serve(context, [&](const Caller& caller) -> absl::Status {
      KC_ASSIGN_OR_RETURN(std::optional<cache::Download> download, cache_.Get(caller, *request));
      if (!download) return NoSuchEntry();
      Gate::StallGuard guard(&gate_, context);
      v1::GetResponse response;
      *response.mutable_entry() = download->Describe();
      do {
        KC_RETURN_IF_ERROR(Fill(*download, request->accept_zstd(), kChunkSize, response));
        // A small value leaves in one packet with the status, and cannot stall.
        grpc::WriteOptions options;
        if (download->done() && download->entry().size() <= 4 * kKiB) options.set_last_message();
        if (!stream->Write(response, options)) return absl::CancelledError();
        guard.Progress();
        response.Clear();
      } while (!download->done());
      return absl::OkStatus();
    });
  }

  // Streamed, so that the large reply is written within the caller's limits.
  grpc::Status StreamedBatchGet(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<v1::BatchGetRequest, v1::BatchGetResponse>* stream) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      const Gate::StallGuard guard(&gate_, context);
      v1::BatchGetRequest batch;
      if (!stream->Read(&batch)) return absl::InvalidArgumentError("the call has no request");
      if (batch.requests_size() > kMaxBatchSize) {
        return absl::InvalidArgumentError(fmt::format("the batch has {} requests; the limit is {}",
                                                      batch.requests_size(), kMaxBatchSize));
      }
      const absl::Time start = absl::Now();
      v1::BatchGetResponse response;
      size_t room = kMaxBatchBytes;
      for (const v1::GetRequest& request : batch.requests()) {
        v1::BatchGetResponse::Result& result = *response.add_results();
        const absl::Status status = GetIfItFits(caller, request, start, room, result);
        result.set_code(static_cast<int>(status.code()));
        *result.mutable_message() = Message(status);
        room -= std::min(room, result.ByteSizeLong());
      }
      return stream->Write(response) ? absl::OkStatus() : absl::CancelledError();
    });
  }

  grpc::Status Put(grpc::ServerContext* context, grpc::ServerReader<v1::PutRequest>* stream,
                   v1::Entry* response) override {
    return gate_.Serve(context, [&](const Caller& caller) -> absl::Status {
      Gate::StallGuard guard(&gate_, context);
      v1::PutRequest request;
      if (!stream->Read(&request) || !request.has_header()) {
        return absl::InvalidArgumentError("the first message of a put needs a header");
      }
      KC_ASSIGN_OR_RETURN(cache::Put put, cache_.BeginPut(caller, request.header()));
      KC_RETURN_IF_ERROR(put.Append(request.data()));
      while (stream->Read(&request)) {
        if (request.has_header()) return absl::InvalidArgumentError("a put has only one header");
        KC_RETURN_IF_ERROR(put.Append(request.data()));
        guard.Progress();
      }
      // Read ends alike for a close and an abort. After one more trip through the transport, the
      // context knows which it was.
      stream->SendInitialMetadata();
      if (context->IsCancelled()) return absl::CancelledError("the upload was aborted");
      return Respond(std::move(put).Commit(), response);
    });
  }

  grpc::ServerWriteReactor<v1::LeaseEvent>* Lease(grpc::CallbackServerContext* context,
                                                  const v1::LeaseRequest* request) override {
    return new LeaseStream(cache_, gate_.Identify(*context), *request);
  }

  grpc::Status Report(grpc::ServerContext* context, const v1::ReportRequest* request,
                      v1::ReportResponse*) override {
    return gate_.Serve(context,
                       [&](const Caller& caller) { return cache_.Report(caller, *request); });
  }

  grpc::Status Describe(grpc::ServerContext* context, const v1::DescribeRequest* request,
                        v1::Entry* response) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      return Respond(cache_.Describe(caller, request->key()), response);
    });
  }

  grpc::Status List(grpc::ServerContext* context, const v1::ListRequest* request,
                    v1::ListResponse* response) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      return Respond(cache::List(cache_, caller, *request), response);
    });
  }

  grpc::Status Delete(grpc::ServerContext* context, const v1::DeleteRequest* request,
                      v1::DeleteResponse*) override {
    return gate_.Serve(context, [&](const Caller& caller) -> absl::Status {
      KC_ASSIGN_OR_RETURN(const bool found,
                          cache_.Delete(caller, request->key(), request->remote()));
      return found ? absl::OkStatus() : NoSuchEntry();
    });
  }

 private:
  absl::Status GetIfItFits(const Caller& caller, const v1::GetRequest& request, absl::Time start,
                           size_t room, v1::BatchGetResponse::Result& result) {
    auto is_too_large = [&](const std::optional<cache::Download>& found) {
      return found && found->entry().ByteSizeLong() + found->entry().size() > room;
    };
    // A value that is left for Get should count as used only then.
    v1::GetRequest peek = request;
    peek.set_peek(true);
    if (is_too_large(cache_.Get(caller, peek).value_or(std::nullopt))) return absl::OkStatus();

    KC_ASSIGN_OR_RETURN(std::optional<cache::Download> download,
                        cache_.Get(caller, request, start));
    if (!download) return NoSuchEntry();
    if (is_too_large(download)) return absl::OkStatus();
    v1::GetResponse value;
    *value.mutable_entry() = download->Describe();
    KC_RETURN_IF_ERROR(Fill(*download, request.accept_zstd(), SIZE_MAX, value));
    *result.mutable_value() = std::move(value);
    return absl::OkStatus();
  }

  Gate& gate_;
  cache::Cache& cache_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewCacheService(Gate* gate, cache::Cache* cache) {
  return std::make_unique<CacheService>(gate, cache);
}

}  // namespace kerncache::rpc
