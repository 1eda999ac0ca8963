#include <deque>

#include "common/files.h"
#include "common/status.h"
#include "fmt/core.h"
#include "kerncache/v1/cache.grpc.pb.h"
#include "server/cache/admin/bulk_operations.h"
#include "server/rpc/services.h"

namespace kerncache::rpc {
namespace {

using Caller = cache::Caller;

constexpr int kMaxBatchSize = 1000;
constexpr size_t kMaxBatchBytes = 3 * kMiB;
constexpr size_t kChunkFraming = 8;
// A batch of more gets than this is bulk work, however small their values.
constexpr int kSmallBatch = 16;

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

// A call's charge on its user's buffer memory, and its use of that user's slots for heavy work.
class Buffers {
 public:
  Buffers(cache::Admission& admission, const Caller& caller, const grpc::ServerContext& context)
      : admission_(admission), user_(caller.name), context_(context) {}

  // Waits behind the user's other transfers, unless this one still holds some.
  absl::Status Take(uint64_t size) {
    if (size == 0 || charge_.size() > 0) return absl::OkStatus();
    charge_ = admission_.OpenBuffers(user_);
    return cache::AwaitBuffers(charge_, size, [this] { return context_.IsCancelled(); });
  }

  void Release() { charge_.Shrink(0); }

  // Runs `work` in one of the user's slots. A call that is too small to need buffers takes no slot.
  absl::Status WithSlot(absl::FunctionRef<absl::Status()> work) {
    if (charge_.size() == 0) return work();
    const cache::PerUserSemaphore::Slot slot = admission_.transfers().Acquire(user_);
    return work();
  }

 private:
  cache::Admission& admission_;
  const std::string& user_;
  const grpc::ServerContext& context_;
  cache::Charge charge_;
};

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
    if (uncounted_run_ != nullptr && event.state() == v1::LeaseEvent::WAITING &&
        !event.detail().empty()) {
      std::exchange(uncounted_run_, nullptr)->NoteWait();
    }
    // If the caller is not reading, queue each new state but not its repetitions.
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
  void OnInterrupt() override { End({grpc::StatusCode::UNAVAILABLE, "the daemon is stopping"}); }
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
  CacheService(CallAdmitter* call_admitter, cache::Cache* cache)
      : call_admitter_(*call_admitter), cache_(*cache) {}

  grpc::Status Get(grpc::ServerContext* context, const v1::GetRequest* request,
                   grpc::ServerWriter<v1::GetResponse>* stream) override {
    return call_admitter_.Serve(
        context, [&](Call& call) { return SendValue(call, *context, *request, *stream); }, request);
  }

  // Streamed, so that the large reply is written within the caller's limits.
  grpc::Status StreamedBatchGet(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<v1::BatchGetRequest, v1::BatchGetResponse>* stream) override {
    return call_admitter_.Serve(context, [&](Call& call) -> absl::Status {
      const CallAdmitter::StallGuard guard(&call_admitter_, context);
      v1::BatchGetRequest batch;
      if (!stream->Read(&batch)) return absl::InvalidArgumentError("the call has no request");
      if (batch.requests_size() > kMaxBatchSize) {
        return absl::InvalidArgumentError(fmt::format("the batch has {} requests; the limit is {}",
                                                      batch.requests_size(), kMaxBatchSize));
      }
      KC_RETURN_IF_ERROR(call.ChargeMessage(batch.ByteSizeLong() + 200 * batch.requests_size()));
      Buffers buffers(cache_.admission(), call, *context);
      KC_ASSIGN_OR_RETURN(const v1::BatchGetResponse response, AnswerBatch(call, batch, buffers));
      return stream->Write(response) ? absl::OkStatus() : absl::CancelledError();
    });
  }

  grpc::Status Put(grpc::ServerContext* context, grpc::ServerReader<v1::PutRequest>* stream,
                   v1::Entry* response) override {
    auto receive = [&](Call& call) {
      return Respond(TakeValue(call, *context, *stream), response);
    };
    return call_admitter_.Serve(context, receive, nullptr, response);
  }

  grpc::ServerWriteReactor<v1::LeaseEvent>* Lease(grpc::CallbackServerContext* context,
                                                  const v1::LeaseRequest* request) override {
    return new LeaseStream(cache_, call_admitter_.Identify(*context), *request);
  }

  grpc::Status Report(grpc::ServerContext* context, const v1::ReportRequest* request,
                      v1::ReportResponse*) override {
    return call_admitter_.Serve(
        context, [&](const Caller& caller) { return cache_.Report(caller, *request); }, request);
  }

  grpc::Status Describe(grpc::ServerContext* context, const v1::DescribeRequest* request,
                        v1::Entry* response) override {
    auto describe = [&](const Caller& caller) {
      return Respond(cache_.Describe(caller, request->key()), response);
    };
    return call_admitter_.Serve(context, describe, request, response);
  }

  grpc::Status List(grpc::ServerContext* context, const v1::ListRequest* request,
                    v1::ListResponse* response) override {
    auto list = [&](const Caller& caller) {
      return Respond(cache::List(cache_, caller, *request), response);
    };
    return call_admitter_.Serve(context, list, request, response);
  }

  grpc::Status Delete(grpc::ServerContext* context, const v1::DeleteRequest* request,
                      v1::DeleteResponse*) override {
    auto remove = [&](const Caller& caller) -> absl::Status {
      KC_ASSIGN_OR_RETURN(const bool found,
                          cache_.Delete(caller, request->key(), request->remote()));
      return found ? absl::OkStatus() : NoSuchEntry();
    };
    return call_admitter_.Serve(context, remove, request);
  }

 private:
  // Buffers are taken for one message at a time, so that a user's transfers all make progress.
  absl::Status SendValue(Call& call, grpc::ServerContext& context, const v1::GetRequest& request,
                         grpc::ServerWriter<v1::GetResponse>& stream) {
    KC_ASSIGN_OR_RETURN(std::optional<cache::Download> download, cache_.Get(call, request));
    if (!download) return NoSuchEntry();
    KC_RETURN_IF_ERROR(call.ChargeMessage(download->memory()));
    CallAdmitter::StallGuard guard(&call_admitter_, &context);
    Buffers buffers(cache_.admission(), call, context);
    for (bool is_first = true; is_first || !download->done(); is_first = false) {
      buffers.Release();
      KC_RETURN_IF_ERROR(buffers.Take(cache::BuffersFor(download->entry().size())));
      v1::GetResponse response;
      if (is_first) *response.mutable_entry() = download->Describe();
      KC_RETURN_IF_ERROR(buffers.WithSlot(
          [&] { return Fill(*download, request.accept_zstd(), kChunkSize, response); }));
      // A small value leaves in one packet with the status, and cannot stall.
      grpc::WriteOptions options;
      if (download->done() && download->entry().size() <= 4 * kKiB) options.set_last_message();
      if (!stream.Write(response, options)) return absl::CancelledError();
      guard.Progress();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Entry> TakeValue(Call& call, grpc::ServerContext& context,
                                      grpc::ServerReader<v1::PutRequest>& stream) {
    CallAdmitter::StallGuard guard(&call_admitter_, &context);
    Buffers buffers(cache_.admission(), call, context);
    std::optional<v1::PutRequest> request(std::in_place);
    if (!stream.Read(&*request) || !request->has_header()) {
      return absl::InvalidArgumentError("the first message of a put needs a header");
    }
    KC_ASSIGN_OR_RETURN(cache::Put put,
                        cache_.BeginPut(call, std::move(*request->mutable_header())));
    {
      // The first message arrived before buffers could be reserved for it, so it is charged
      // meanwhile.
      const uint64_t size = request->data().size();
      if (size > cache::kSmallMessageSize) KC_RETURN_IF_ERROR(call.permit.ChargeMemory(size));
      KC_RETURN_IF_ERROR(buffers.Take(cache::BuffersFor(put.missing())));
      if (size > cache::kSmallMessageSize) call.permit.ReleaseMemory(size);
    }
    while (true) {
      KC_RETURN_IF_ERROR(buffers.WithSlot([&] { return put.Append(request->data()); }));
      guard.Progress();
      request.emplace();  // Clearing it would keep its memory.
      if (!put.holds_bytes()) buffers.Release();
      KC_RETURN_IF_ERROR(buffers.Take(cache::BuffersFor(put.missing())));
      if (!stream.Read(&*request)) break;
      if (request->has_header()) return absl::InvalidArgumentError("a put has only one header");
    }
    // Read returns false both for a close and for an abort. IsCancelled() tells them apart only
    // after one more operation on the transport.
    stream.SendInitialMetadata();
    if (context.IsCancelled()) return absl::CancelledError("the upload was aborted");
    return std::move(put).Commit();
  }

  absl::StatusOr<v1::BatchGetResponse> AnswerBatch(const Caller& caller,
                                                   const v1::BatchGetRequest& batch,
                                                   Buffers& buffers) {
    const std::vector<bool> unfinished = cache_.FetchAhead(caller, batch.requests(), true);
    const bool is_bulk = batch.requests_size() > kSmallBatch;
    if (is_bulk) KC_RETURN_IF_ERROR(buffers.Take(2 * kMaxBatchBytes));
    v1::BatchGetResponse response;
    size_t used = 0;
    for (int i = 0; i < batch.requests_size(); ++i) {
      const v1::GetRequest& request = batch.requests(i);
      v1::BatchGetResponse::Result& result = *response.add_results();
      const std::optional<size_t> size = SizeOf(caller, request);
      // A value that is left for Get counts as used, or as missed, only then.
      if (size ? used + *size > kMaxBatchBytes : unfinished[i]) continue;
      if (used + size.value_or(0) > cache::kSmallMessageSize) {
        const bool is_last = i + 1 == batch.requests_size();
        KC_RETURN_IF_ERROR(buffers.Take(2 * (is_last ? used + size.value_or(0) : kMaxBatchBytes)));
      }
      const absl::Status status = buffers.WithSlot([&] {
        return GetIfItFits(caller, request, size.value_or(0) + cache::kSmallMessageSize, result);
      });
      result.set_code(static_cast<int>(status.code()));
      *result.mutable_message() = Message(status);
      used += result.ByteSizeLong();
    }
    return response;
  }

  static size_t SizeOf(const cache::Download& download) {
    return download.entry().ByteSizeLong() + download.entry().size();
  }

  std::optional<size_t> SizeOf(const Caller& caller, v1::GetRequest request) {
    request.set_peek(true);
    const std::optional<cache::Download> found = cache_.Get(caller, request).value_or(std::nullopt);
    return found ? std::optional(SizeOf(*found)) : std::nullopt;
  }

  absl::Status GetIfItFits(const Caller& caller, const v1::GetRequest& request, size_t room,
                           v1::BatchGetResponse::Result& result) {
    KC_ASSIGN_OR_RETURN(std::optional<cache::Download> download,
                        cache_.Get(caller, request, cache::Cache::Scope::kNode));
    if (!download) return NoSuchEntry();
    if (SizeOf(*download) > room) return absl::OkStatus();  // It was replaced just now.
    v1::GetResponse value;
    *value.mutable_entry() = download->Describe();
    KC_RETURN_IF_ERROR(Fill(*download, request.accept_zstd(), SIZE_MAX, value));
    *result.mutable_value() = std::move(value);
    return absl::OkStatus();
  }

  CallAdmitter& call_admitter_;
  cache::Cache& cache_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewCacheService(CallAdmitter* call_admitter, cache::Cache* cache) {
  return std::make_unique<CacheService>(call_admitter, cache);
}

}  // namespace kerncache::rpc
