// Two commands for client/cc/quick_hit.cc, which does not link gRPC. Their arguments are messages
// of cache.proto. They can read any namespace that the caller may, and so are only for local users.

#include "common/status.h"
#include "server/resp/session.h"

namespace kerncache::resp {
namespace {

absl::Status ParseWord(const cache::Caller& caller, const std::string& word,
                       google::protobuf::Message& message) {
  if (!caller.uid) return absl::PermissionDeniedError("this command is for local users");
  if (!message.ParseFromString(word)) return absl::InvalidArgumentError("malformed message");
  return absl::OkStatus();
}

absl::StatusOr<std::optional<cache::Download>> PeekAt(cache::Cache& cache,
                                                      const cache::Caller& caller,
                                                      const std::string& word) {
  v1::GetRequest request;
  KC_RETURN_IF_ERROR(ParseWord(caller, word, request));
  request.set_peek(true);
  return cache.Get(caller, request);
}

absl::Status CountHit(cache::Cache& cache, cache::Caller caller, Session::Words words) {
  v1::RunIdentity run;
  v1::GetRequest get;
  v1::ReportRequest report;
  KC_RETURN_IF_ERROR(ParseWord(caller, words[1], run));
  KC_RETURN_IF_ERROR(ParseWord(caller, words[2], get));
  KC_RETURN_IF_ERROR(ParseWord(caller, words[3], report));
  if (!words[1].empty()) {
    KC_ASSIGN_OR_RETURN(caller, cache.JoinRun(caller, run));
  }
  KC_ASSIGN_OR_RETURN(auto download, cache.Get(caller, get, cache::Cache::Scope::kNode));
  if (download) std::move(*download).Skip();
  return cache.Report(caller, report);
}

}  // namespace

// KERNCACHE.PEEK GetRequest: the Entry and the value, or a null. It counts nothing.
void Session::Peek(Words words, Reply& reply) {
  absl::StatusOr<std::optional<cache::Download>> download = PeekAt(cache_, *caller_, words[1]);
  if (!download.ok()) return reply.Error(download.status());
  if (!*download) return reply.Null();
  reply.Array(2);
  reply.Bulk((*download)->entry().SerializeAsString());
  reply.Value(**std::move(download));
}

// KERNCACHE.HIT RunIdentity GetRequest ReportRequest: counts a peek whose value was used.
void Session::Hit(Words words, Reply& reply) {
  const absl::Status status = CountHit(cache_, *caller_, words);
  status.ok() ? reply.Ok() : reply.Error(status);
}

}  // namespace kerncache::resp
