#include "server/cache/transfers.h"

#include "common/time.h"
#include "server/cache/cache.h"

namespace kerncache::cache {

Download::Download(store::Reader reader, Counters::Row* counters, bool saves_cost)
    : reader_(std::move(reader)), counters_(counters), saves_cost_(saves_cost) {
  Count(absl::OkStatus());
}

absl::StatusOr<store::Bytes> Download::Next() {
  absl::StatusOr<store::Bytes> bytes = reader_.Next();
  Count(bytes.status());
  return bytes;
}

absl::StatusOr<v1::Chunk> Download::NextCompressed() {
  absl::StatusOr<v1::Chunk> chunk = reader_.NextCompressed();
  Count(chunk.status());
  return chunk;
}

absl::Status Download::Preload() {
  absl::Status status = reader_.Preload();
  if (!status.ok()) Count(status);
  return status;
}

void Download::Count(const absl::Status& status) {
  if (!status.ok()) {
    counters_->Add(Counter::kMisses);
  } else if (done()) {
    CountHit();
  }
}

void Download::Skip() && {
  if (!done()) CountHit();
}

void Download::CountHit() {
  counters_->Add(Counter::kHits);
  counters_->Add(Counter::kReadBytes, entry().size());
  if (!saves_cost_) return;
  counters_->Add(Counter::kSavedMilliseconds, absl::ToInt64Milliseconds(FromProto(entry().cost())));
}

absl::Status Put::Append(std::string_view bytes) {
  absl::Status status = upload_.Append(bytes);
  if (!status.ok()) counters_->Add(Counter::kFailedPuts);
  return status;
}

absl::StatusOr<v1::Entry> Put::Commit() && {
  absl::StatusOr<v1::Entry> entry = std::move(upload_).Commit();
  if (!entry.ok()) {
    counters_->Add(Counter::kFailedPuts);
    return entry;
  }
  counters_->Add(Counter::kPuts);
  counters_->Add(Counter::kWrittenBytes, entry->size());
  for (const std::string& label : labels_) {
    cache_->labels().Add(entry->key().namespace_(), label, entry->key());
  }
  // In this order, so that the tier keeps its lease until the value has arrived.
  if (Replicator* replicator = cache_->ReplicatorFor(entry->key().namespace_())) {
    replicator->Push(entry->key(), entry->has_expire_time() ? FromProto(entry->expire_time())
                                                            : absl::InfiniteFuture());
  }
  cache_->leases().Fulfil(entry->key());
  return entry;
}

}  // namespace kerncache::cache
