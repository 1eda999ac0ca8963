// The commands about keys and values.

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "common/version.h"
#include "server/cache/admin/bulk_operations.h"
#include "server/cache/admin/summary.h"
#include "server/cache/requests.h"
#include "server/resp/keys.h"
#include "server/resp/session.h"

namespace kerncache::resp {
namespace {

constexpr size_t kKeysPerStep = 256;

// Reads what follows the value of a SET.
absl::StatusOr<absl::Duration> ParseLifetime(Session::Words options) {
  if (options.empty()) return absl::InfiniteDuration();
  const bool in_seconds = absl::EqualsIgnoreCase(options[0], "ex");
  if (options.size() != 2 || (!in_seconds && !absl::EqualsIgnoreCase(options[0], "px"))) {
    return absl::InvalidArgumentError("syntax error: the options of SET are EX and PX");
  }
  int64_t amount = 0;
  if (!absl::SimpleAtoi(options[1], &amount) || amount <= 0) {
    return absl::InvalidArgumentError("invalid expire time in 'set' command");
  }
  return std::min(in_seconds ? absl::Seconds(amount) : absl::Milliseconds(amount),
                  cache::kMaxDuration);
}

}  // namespace

v1::Key Session::KeyOf(std::string_view redis_key) const {
  return ToKey(space_, database_, redis_key);
}

v1::Filter Session::DatabaseFilter() const {
  v1::Filter filter;
  filter.set_namespace_(space_);
  filter.set_config_hash(kConfigHash);
  database_ == 0 ? filter.set_shared(true) : filter.set_rank(database_);
  return filter;
}

// A Redis client expects a deleted key to stay deleted, which it would not if a tier kept it.
absl::StatusOr<bool> Session::Delete(const v1::Key& key) {
  absl::StatusOr<bool> found = cache_.Delete(*caller_, key);
  cache::Replicator* replicator = cache_.ReplicatorFor(space_);
  if (replicator != nullptr && !absl::IsInvalidArgument(found.status())) {
    replicator->PushDeletion(key);
  }
  return found;
}

// Any failure counts as a miss, which is the one outcome that every client survives.
bool Session::ReplyIfStored(v1::Key key, Reply& reply, cache::Cache::Scope scope) {
  v1::GetRequest request;
  *request.mutable_key() = std::move(key);
  absl::StatusOr<std::optional<cache::Download>> download = cache_.Get(*caller_, request, scope);
  if (!download.ok() || !*download) return false;
  reply.Value(**std::move(download));
  return true;
}

void Session::Get(Words words, Reply& reply) {
  if (ReplyIfStored(KeyOf(words[1]), reply)) return;
  v1::Key key = KeyOf(words[1]);
  unfinished_get_ = key.kind() == "fx_graph" && AskForLease(std::move(key));
  if (!unfinished_get_) reply.Null();
}

bool Session::AskForLease(v1::Key key) {
  if (lease_state_ == v1::LeaseEvent::GRANTED && key.name() == lease_key_.name()) return false;
  ticket_.reset();
  lease_key_ = std::move(key);
  lease_state_ = v1::LeaseEvent::WAITING;
  v1::LeaseRequest request;
  *request.mutable_lookup()->mutable_key() = lease_key_;
  request.set_process(process_);
  *request.mutable_max_wait() = ToProto(absl::Milliseconds(shared_.max_wait_ms.load()));
  auto ticket = cache_.Lease(*caller_, request, this);
  if (!ticket.ok()) return false;
  ticket_ = *std::move(ticket);
  return true;
}

void Session::OnEvent(const v1::LeaseEvent& event) {
  if (lease_state_.exchange(event.state()) != v1::LeaseEvent::WAITING) return;
  heartbeat_due_ = true;
  wake_();
}

void Session::OnEnd() {
  auto granted = v1::LeaseEvent::GRANTED;
  lease_state_.compare_exchange_strong(granted, v1::LeaseEvent::STATE_UNSPECIFIED);
}

void Session::ContinueGet(Reply& reply) {
  const v1::LeaseEvent::State state = lease_state_;
  unfinished_get_ = state == v1::LeaseEvent::WAITING;
  if (unfinished_get_) {
    if (heartbeat_due_.exchange(false)) reply.Heartbeat();
    return;
  }
  if (state != v1::LeaseEvent::READY || !ReplyIfStored(lease_key_, reply)) reply.Null();
}

// The keys that a GET or an MGET is about to look for in the tier.
Session::Words Session::NextKeys(Words words) const {
  if (mget_next_ < mget_fetched_) return {};
  const Words rest = words.subspan(std::max<size_t>(mget_next_, 1));
  return rest.first(std::min(rest.size(), kKeysPerStep));
}

void Session::MGet(Words words, Reply& reply) {
  if (!has_unfinished_mget()) {
    reply.Array(words.size() - 1);
    mget_next_ = 1;
  }
  if (const Words keys = NextKeys(words); !keys.empty()) {
    mget_fetched_ = mget_next_ + keys.size();
    if (cache_.ReplicatorFor(space_) != nullptr) {
      cache::Cache::GetRequests requests;
      for (const std::string& key : keys) *requests.Add()->mutable_key() = KeyOf(key);
      cache_.FetchAhead(*caller_, requests, false);
    }
  }
  do {
    if (!ReplyIfStored(KeyOf(words[mget_next_]), reply, cache::Cache::Scope::kNode)) reply.Null();
  } while (++mget_next_ < mget_fetched_ && reply.memory() < Reply::kFull);
  if (mget_next_ == words.size()) mget_next_ = mget_fetched_ = 0;
}

void Session::StartValue(const std::string& redis_key, uint64_t size) {
  if (!logged_in()) return;
  v1::PutHeader header;
  *header.mutable_key() = KeyOf(redis_key);
  header.add_files()->set_size(size);
  put_ = cache_.BeginPut(*caller_, std::move(header));
}

void Session::AppendValue(std::string_view piece) {
  if (!put_ || !put_->ok()) return;
  if (absl::Status status = (*put_)->Append(piece); !status.ok()) put_ = std::move(status);
}

void Session::Set(Words words, Reply& reply) {
  const absl::StatusOr<absl::Duration> lifetime = ParseLifetime(words.subspan(3));
  if (!lifetime.ok()) return reply.Error(lifetime.status());
  if (!put_) {
    StartValue(words[1], words[2].size());
    AppendValue(words[2]);
  }
  absl::Status status = put_->status();
  if (status.ok()) {
    (*put_)->set_lifetime(*lifetime);
    status = std::move(**put_).Commit().status();
  }

  // An error reply would crash stock PyTorch, so a failed SET is answered with OK. The old value
  // must then not be served, and is deleted on this node. The bucket's copy stays, since the
  // failure is local.
  const v1::Key key = KeyOf(words[1]);
  if (!status.ok()) {
    Log(LogLevel::kWarning, "could not keep {}: {}", cache::FormatKey(key), Message(status));
    if (cache::CheckRequest(key).ok()) {
      cache_.store().Delete(key).IgnoreError();
    } else {
      cache_.counters().For(key).Add(cache::Counter::kFailedPuts);
    }
  }
  if (key.name() == lease_key_.name()) {
    ticket_.reset();
    lease_state_ = v1::LeaseEvent::STATE_UNSPECIFIED;
  }
  reply.Ok();
}

void Session::Del(Words words, Reply& reply) {
  int deleted = 0;
  for (const std::string& key : words.subspan(1)) {
    const absl::StatusOr<bool> found = Delete(KeyOf(key));
    if (!found.ok() && !absl::IsInvalidArgument(found.status())) {
      return reply.Error(found.status());
    }
    deleted += found.value_or(false) ? 1 : 0;
  }
  reply.Integer(deleted);
}

void Session::Exists(Words words, Reply& reply) {
  reply.Integer(std::ranges::count_if(words.subspan(1), [&](const std::string& key) {
    return cache_.store().ChecksumOf(KeyOf(key)).has_value();
  }));
}

void Session::Scan(Words words, Reply& reply) {
  uint64_t cursor = 0;
  if (!absl::SimpleAtoi(words[1], &cursor)) return reply.Error("ERR invalid cursor");
  std::string_view pattern = "*";
  int count = 10;
  bool wants_strings = true;
  for (Words rest = words.subspan(2); !rest.empty(); rest = rest.subspan(2)) {
    auto is = [&](const char* name) {
      return rest.size() >= 2 && absl::EqualsIgnoreCase(rest[0], name);
    };
    if (is("match")) {
      pattern = rest[1];
    } else if (is("type")) {
      wants_strings = absl::EqualsIgnoreCase(rest[1], "string");
    } else if (!is("count") || !absl::SimpleAtoi(rest[1], &count) || count < 1) {
      return reply.Error("ERR syntax error");
    }
  }

  // A cursor that has been forgotten starts again: SCAN may repeat keys, but not miss any.
  v1::ListRequest request;
  *request.mutable_filter() = DatabaseFilter();
  request.set_page_size(count);
  const std::shared_ptr<const Shared::Cursor> place = shared_.cursors.Find(cursor);
  if (place != nullptr && place->user == caller_->name) request.set_page_token(place->page_token);
  const absl::StatusOr<v1::ListResponse> page = cache::List(cache_, *caller_, request);
  if (!page.ok()) return reply.Error(page.status());

  const std::string& token = page->next_page_token();
  const uint64_t next = token.empty() ? 0 : shared_.next_id++;
  if (next != 0) {
    shared_.cursors.Insert(next,
                           std::make_shared<Shared::Cursor>(Shared::Cursor{caller_->name, token}),
                           token.size() + 256);
  }
  std::vector<std::string> keys;
  for (const v1::Entry& entry : page->entries()) {
    std::string key = ToRedisKey(entry.key());
    if (wants_strings && MatchesGlob(pattern, key)) keys.push_back(std::move(key));
  }
  reply.Array(2);
  reply.Bulk(std::to_string(next));
  reply.Array(keys.size());
  for (const std::string& key : keys) reply.Bulk(key);
}

absl::StatusOr<uint64_t> Session::CountKeys() const {
  v1::SummarizeRequest request;
  *request.mutable_filter() = DatabaseFilter();
  KC_ASSIGN_OR_RETURN(const v1::SummarizeResponse summary,
                      cache::Summarize(cache_, *caller_, request));
  return summary.total().entries();
}

void Session::DbSize(Words, Reply& reply) {
  const absl::StatusOr<uint64_t> keys = CountKeys();
  keys.ok() ? reply.Integer(static_cast<int64_t>(*keys)) : reply.Error(keys.status());
}

void Session::Info(Words, Reply& reply) {
  const absl::StatusOr<uint64_t> keys = CountKeys();
  if (!keys.ok()) return reply.Error(keys.status());
  auto total = [&, readings = cache_.counters().Read()](cache::Counter counter) {
    uint64_t sum = 0;
    for (const cache::Counters::Reading& reading : readings) {
      if (reading.space == space_) sum += reading.values[static_cast<int>(counter)];
    }
    return sum;
  };
  reply.Bulk(fmt::format(
      "# Server\r\nredis_version:{}\r\nredis_mode:standalone\r\nkerncache_version:{}\r\n\r\n"
      "# Memory\r\nused_memory:{}\r\nmaxmemory:{}\r\n\r\n"
      "# Persistence\r\nloading:0\r\n\r\n"
      "# Stats\r\nkeyspace_hits:{}\r\nkeyspace_misses:{}\r\nevicted_keys:{}\r\n\r\n"
      "# Replication\r\nrole:master\r\n\r\n"
      "# Keyspace\r\ndb{}:keys={}\r\n",
      kRedisVersion, kVersion, cache_.store().usage()[space_].used,
      cache_.store().budget()->max_size, total(cache::Counter::kHits),
      total(cache::Counter::kMisses), total(cache::Counter::kEvictions), database_, *keys));
}

}  // namespace kerncache::resp
