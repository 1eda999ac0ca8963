// Dispatch, and the commands about the connection itself.

#include "server/resp/session.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"
#include "server/resp/keys.h"

namespace kerncache::resp {
namespace {

constexpr size_t kAny = SIZE_MAX;
constexpr uint32_t kDatabases = 16;
constexpr size_t kMaxClientName = 1024;

bool Is(const std::string& word, const char* keyword) {
  return absl::EqualsIgnoreCase(word, keyword);
}

}  // namespace

struct Session::Command {
  absl::string_view name;
  void (Session::*run)(Words, Reply&);
  size_t min_words;
  size_t max_words;
  WorkKind work_kind = WorkKind::kNone;
  bool needs_login = true;
};

const Session::Command* Session::FindCommand(const std::string& name) {
  static constexpr Command kCommands[] = {
      {"get", &Session::Get, 2, 2, WorkKind::kTier},
      {"set", &Session::Set, 3, kAny, WorkKind::kWriting},
      {"mget", &Session::MGet, 2, kAny, WorkKind::kTier},
      {"del", &Session::Del, 2, kAny, WorkKind::kWriting},
      {"exists", &Session::Exists, 2, kAny},
      {"scan", &Session::Scan, 2, kAny, WorkKind::kScanning},
      {"dbsize", &Session::DbSize, 1, 1, WorkKind::kScanning},
      {"info", &Session::Info, 1, kAny, WorkKind::kScanning},
      {"kerncache.peek", &Session::Peek, 2, 2},
      {"kerncache.hit", &Session::Hit, 4, 4},
      {"ping", &Session::Ping, 1, 2},
      {"echo", &Session::Echo, 2, 2},
      {"select", &Session::Select, 2, 2},
      {"client", &Session::Client, 2, kAny},
      {"command", &Session::Introspect, 1, kAny},
      {"config", &Session::Introspect, 2, kAny},
      {"auth", &Session::Auth, 2, 3, WorkKind::kNone, false},
      {"hello", &Session::Hello, 1, kAny, WorkKind::kNone, false},
      {"quit", &Session::Quit, 1, kAny, WorkKind::kNone, false},
  };
  for (const Command& command : kCommands) {
    if (absl::EqualsIgnoreCase(name, command.name)) return &command;
  }
  return nullptr;
}

Session::Session(Shared* shared, std::string process, std::function<void()> wake)
    : shared_(*shared),
      cache_(*shared->cache),
      id_(shared->next_id++),
      process_(process.empty() ? fmt::format("Redis client {}", id_) : std::move(process)),
      wake_(std::move(wake)) {}

Session::~Session() { ticket_.reset(); }

absl::Status Session::LogIn(cache::Caller caller) {
  KC_ASSIGN_OR_RETURN(permit_, cache_.admission().Admit(caller, cache::Resource::kConnection));
  space_ = cache_.policy()->HomeOf(caller);
  caller_ = std::move(caller);
  return absl::OkStatus();
}

cache::Charge Session::OpenBuffers() const {
  return cache_.admission().OpenBuffers(logged_in() ? caller_->name : "tcp:unauthenticated");
}

WorkKind Session::WorkKindOf(Words words) const {
  const Command* command = FindCommand(words[0]);
  if (command == nullptr || !logged_in()) return WorkKind::kNone;
  if (command->work_kind != WorkKind::kTier) return command->work_kind;
  auto is_absent = [&](const std::string& key) { return !cache_.store().ChecksumOf(KeyOf(key)); };
  const bool needs_tier =
      cache_.ReplicatorFor(space_) != nullptr && std::ranges::any_of(NextKeys(words), is_absent);
  return needs_tier ? WorkKind::kTier : WorkKind::kNone;
}

void Session::Execute(Words words, Reply& reply) {
  if (permit_ && !has_unfinished_mget()) permit_->CountRequests(1);
  Dispatch(words, reply);
  put_.reset();
}

void Session::Dispatch(Words words, Reply& reply) {
  const Command* command = FindCommand(words[0]);
  if (command == nullptr) return reply.Error("ERR unknown command " + Quote(words[0]));
  if (words.size() < command->min_words || words.size() > command->max_words) {
    return reply.Error(
        fmt::format("ERR wrong number of arguments for '{}' command", StdView(command->name)));
  }
  if (command->needs_login && !logged_in()) return reply.Error("NOAUTH Authentication required.");
  (this->*command->run)(words, reply);
}

bool Session::Authenticate(const std::string& password, Reply& reply) {
  const std::shared_ptr<const cache::Policy> policy = cache_.policy();
  std::optional<cache::Caller> caller = policy->CallerWithRedisPassword(password);
  if (!caller) {
    // A URL that was written for a real Redis keeps working where passwords mean nothing.
    if (logged_in() && !policy->HasRedisPasswords()) return true;
    reply.Error("WRONGPASS invalid username-password pair or user is disabled.");
    return false;
  }
  const absl::Status status = LogIn(*std::move(caller));
  if (!status.ok()) reply.Error(status);
  return status.ok();
}

void Session::Auth(Words words, Reply& reply) {
  if (Authenticate(words.back(), reply)) reply.Ok();
}

void Session::Hello(Words words, Reply& reply) {
  int protocol = reply.protocol();
  if (words.size() > 1 && !absl::SimpleAtoi(words[1], &protocol)) {
    return reply.Error("ERR Protocol version is not an integer or out of range");
  }
  if (protocol != 2 && protocol != 3) return reply.Error("NOPROTO unsupported protocol version");
  for (Words rest = words.subspan(std::min<size_t>(2, words.size())); !rest.empty();) {
    if (Is(rest[0], "auth") && rest.size() >= 3) {
      if (!Authenticate(rest[2], reply)) return;
      rest = rest.subspan(3);
    } else if (Is(rest[0], "setname") && rest.size() >= 2) {
      client_name_ = rest[1].substr(0, kMaxClientName);
      rest = rest.subspan(2);
    } else {
      return reply.Error("ERR Syntax error in HELLO option " + Quote(rest[0]));
    }
  }
  if (!logged_in()) return reply.Error("NOAUTH HELLO must be called with the AUTH option.");

  reply.set_protocol(protocol);
  reply.Map(7);
  for (const char* word : {"server", "redis", "version", kRedisVersion, "proto"}) reply.Bulk(word);
  reply.Integer(protocol);
  reply.Bulk("id");
  reply.Integer(static_cast<int64_t>(id_));
  for (const char* word : {"mode", "standalone", "role", "master", "modules"}) reply.Bulk(word);
  reply.Array(0);
}

void Session::Client(Words words, Reply& reply) {
  const std::string& verb = words[1];
  if (Is(verb, "setname") && words.size() == 3) {
    client_name_ = words[2].substr(0, kMaxClientName);
    reply.Ok();
  } else if (Is(verb, "getname") && words.size() == 2) {
    client_name_.empty() ? reply.Null() : reply.Bulk(client_name_);
  } else if (Is(verb, "id") && words.size() == 2) {
    reply.Integer(static_cast<int64_t>(id_));
  } else if (Is(verb, "setinfo") && words.size() == 4) {
    reply.Ok();
  } else {
    reply.Error("ERR unknown subcommand or wrong number of arguments for " + Quote(verb));
  }
}

// Redis's own tools ask for these when they start.
void Session::Introspect(Words words, Reply& reply) {
  if (Is(words[0], "command")) return reply.Array(0);
  if (!Is(words[1], "get")) return reply.Error("ERR unknown subcommand " + Quote(words[1]));
  const bool is_save = Is(words.back(), "save");
  if (!is_save && !Is(words.back(), "appendonly")) return reply.Map(0);
  reply.Map(1);
  reply.Bulk(words.back());
  reply.Bulk(is_save ? "" : "yes");
}

void Session::Echo(Words words, Reply& reply) { reply.Bulk(words[1]); }

void Session::Ping(Words words, Reply& reply) {
  words.size() == 1 ? reply.Simple("PONG") : Echo(words, reply);
}

void Session::Quit(Words, Reply& reply) {
  has_quit_ = true;
  reply.Ok();
}

void Session::Select(Words words, Reply& reply) {
  int64_t database = 0;
  if (!absl::SimpleAtoi(words[1], &database)) {
    return reply.Error("ERR value is not an integer or out of range");
  }
  if (database < 0 || database >= kDatabases) return reply.Error("ERR DB index is out of range");
  database_ = database;
  reply.Ok();
}

}  // namespace kerncache::resp
