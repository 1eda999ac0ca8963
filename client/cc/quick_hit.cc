#include "client/cc/quick_hit.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstdio>
#include <initializer_list>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "client/cc/key.h"
#include "client/cc/memos.h"
#include "client/cc/outputs.h"
#include "client/cc/report.h"
#include "client/cc/toolchain.h"
#include "client/cc/variants.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// The two commands of server/resp/hit_commands.cc. All that they answer with is bulk strings.
class HitCommands {
 public:
  explicit HitCommands(Descriptor socket) : stream_(fdopen(socket.Release(), "r"), std::fclose) {}

  bool Peek(const v1::GetRequest& request, v1::Entry& entry, std::string& bytes) {
    return Send({"KERNCACHE.PEEK", request.SerializeAsString()}) && ReadLine() == "*2\r\n" &&
           ReadBulk(bytes) && entry.ParseFromString(bytes) && ReadBulk(bytes);
  }

  // Waits for the answer, so that whoever asks next finds the hit counted.
  void Count(const std::string& run, const v1::GetRequest& get, const v1::ReportRequest& report) {
    if (Send({"KERNCACHE.HIT", run, get.SerializeAsString(), report.SerializeAsString()})) {
      ReadLine();
    }
  }

 private:
  bool Send(std::initializer_list<std::string_view> words) {
    std::string text = fmt::format("*{}\r\n", words.size());
    for (const std::string_view word : words)
      text += fmt::format("${}\r\n{}\r\n", word.size(), word);
    return stream_ != nullptr &&
           send(fileno(stream_.get()), text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text);
  }

  std::string ReadLine() {
    char line[32];
    return std::fgets(line, sizeof(line), stream_.get()) == nullptr ? "" : line;
  }

  bool ReadBulk(std::string& bytes) {
    const std::string line = ReadLine();
    uint32_t size = 0;
    if (!line.starts_with('$') || !absl::SimpleAtoi(line.substr(1), &size)) return false;
    bytes.resize(size);
    return std::fread(bytes.data(), 1, size, stream_.get()) == size && ReadLine() == "\r\n";
  }

  const std::unique_ptr<FILE, int (*)(FILE*)> stream_;
};

absl::StatusOr<bool> ServeQuickly(const Words& command) {
  const absl::Time started = absl::Now();
  KC_ASSIGN_OR_RETURN(ClientOptions options, ClientOptions::FromEnvironment());
  if (IsChecking() || ReadMemo(FrozenMemo(options)) == options.endpoint) return false;
  options.timeout = std::min(options.timeout, kTimeoutWhenFrozen);
  KC_ASSIGN_OR_RETURN(const std::string run, RunMetadata(options));
  KC_ASSIGN_OR_RETURN(const Compile compile, ParseCompile(command));
  const std::optional<Toolchain> toolchain = RecallToolchain(compile);
  if (!toolchain) return false;
  // The daemon accepts the connection while the key is made.
  KC_ASSIGN_OR_RETURN(const Endpoint endpoint, FindEndpoint(options));
  KC_ASSIGN_OR_RETURN(Descriptor socket, ConnectToRedis(endpoint.socket, options));
  HitCommands daemon(std::move(socket));
  Search search(&compile, &*toolchain);
  KC_ASSIGN_OR_RETURN(const CompileKey compile_key, DescribeCompile(search));

  v1::GetRequest get;
  *get.mutable_key() = compile_key.key;
  KC_RETURN_IF_ERROR(CheckUtf8("", options.default_namespace));
  get.mutable_key()->set_namespace_(options.default_namespace);
  for (const std::string& name : options.read_namespaces) {
    KC_RETURN_IF_ERROR(CheckUtf8("", name));
    get.add_read_namespaces(name);
  }
  get.set_reports_saving(true);
  v1::Entry entry;
  std::string bytes;
  if (!daemon.Peek(get, entry, bytes)) return false;
  const auto restore = [&](const Variant& variant) { return Restore(search, variant); };
  KC_ASSIGN_OR_RETURN(const Choice choice, Choose(entry, bytes, started, restore));
  if (!choice.taken) return false;

  v1::ReportRequest report = NewReport(options.default_namespace, compile.source, started);
  AddSpan(report, v1::LOADING, compile_key.key, started);
  *report.add_outcomes() = choice.outcome;
  daemon.Count(run, get, report);
  return true;
}

}  // namespace

bool TryQuickHit(const Words& command) { return ServeQuickly(command).value_or(false); }

}  // namespace kerncache::cc
