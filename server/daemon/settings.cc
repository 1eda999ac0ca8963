// The table of settings, and how each one's text is read.

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/paths.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "server/daemon/config.h"
#include "server/net/listener.h"

namespace kerncache::daemon {
namespace {

absl::Status NotA(std::string_view what, std::string_view text) {
  return absl::InvalidArgumentError(fmt::format("{} is not {}", Quote(text), what));
}

std::string Variable(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

absl::StatusOr<std::string> Text(const std::string& text) { return text; }

absl::StatusOr<std::string> Directory(const std::string& text) {
  if (text.empty()) return NotA("a directory", text);
  return text;
}

// An empty text leaves the setting off.
template <absl::StatusOr<std::string> (*kParse)(const std::string&)>
absl::StatusOr<std::string> Optional(const std::string& text) {
  return text.empty() ? text : kParse(text);
}

absl::StatusOr<std::string> Address(const std::string& text) {
  KC_RETURN_IF_ERROR(net::SplitAddress(text).status());
  return text;
}

absl::StatusOr<std::string> Url(const std::string& text) {
  if (!text.starts_with("https://") && !text.starts_with("http://")) {
    return NotA("a URL like https://s3.example.com", text);
  }
  return std::string(absl::StripSuffix(text, "/"));
}

absl::StatusOr<uint64_t> MaxSize(const std::string& text) {
  KC_ASSIGN_OR_RETURN(const uint64_t size, ParseSize(text));
  if (size < 64 * kKiB) return NotA("at least 64K: a number without a unit means bytes", text);
  return size;
}

absl::StatusOr<absl::Duration> Seconds(const std::string& text) {
  KC_ASSIGN_OR_RETURN(const absl::Duration duration, ParseDuration(text));
  if (duration < absl::Seconds(1) || duration > absl::Hours(1)) return NotA("from 1s to 1h", text);
  return duration;
}

absl::StatusOr<absl::Duration> AtLeastASecond(const std::string& text) {
  KC_ASSIGN_OR_RETURN(const absl::Duration duration, ParseDuration(text));
  if (duration < absl::Seconds(1)) return NotA("at least 1s", text);
  return duration;
}

absl::StatusOr<remote::Addressing> Addressing(const std::string& text) {
  for (int style = 0; const char* word : {"auto", "virtual", "path"}) {
    if (absl::EqualsIgnoreCase(text, word)) return static_cast<remote::Addressing>(style);
    ++style;
  }
  return NotA("auto, virtual or path", text);
}

absl::StatusOr<int64_t> Count(const std::string& text) {
  int count = 0;
  if (!absl::SimpleAtoi(text, &count) || count < 1) return NotA("a number from 1 up", text);
  return count;
}

absl::StatusOr<tuner::GpuChoice> Gpus(const std::string& text) {
  if (absl::EqualsIgnoreCase(text, "all")) return tuner::GpuChoice{};
  if (absl::EqualsIgnoreCase(text, "callers")) return tuner::GpuChoice{.follows_callers = true};
  std::vector<int> gpus;
  if (absl::EqualsIgnoreCase(text, "none")) return tuner::GpuChoice{gpus};
  for (const absl::string_view word : absl::StrSplit(text, ',')) {
    int gpu = 0;
    if (!absl::SimpleAtoi(word, &gpu) || gpu < 0 || std::ranges::count(gpus, gpu) > 0) {
      return NotA("all, callers, none or a list of different GPUs like 0,1", text);
    }
    gpus.push_back(gpu);
  }
  return tuner::GpuChoice{gpus};
}

absl::StatusOr<LogLevel> Level(const std::string& text) {
  for (int level = 0; const char* word : {"debug", "info", "warning", "error"}) {
    if (absl::EqualsIgnoreCase(text, word)) return static_cast<LogLevel>(level);
    ++level;
  }
  return NotA("debug, info, warning or error", text);
}

absl::Status ApplyRemote(const std::string& text, Config& config) {
  if (text.empty()) return absl::OkStatus();
  absl::string_view rest = text;
  if (text.starts_with("file:///") && text.find_first_not_of('/', 5) != text.npos) {
    config.remote.directory = (std::filesystem::path(text.substr(7)) / "").lexically_normal();
    config.remote.directory.pop_back();
    return absl::OkStatus();
  }
  auto allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-/", c); };
  if (!absl::ConsumePrefix(&rest, "s3://") || rest.empty() || rest.front() == '/' ||
      !std::ranges::all_of(rest, allowed)) {
    return NotA("s3://BUCKET/PREFIX, made of letters, digits and ._-/, or file:///DIR", text);
  }
  const std::vector<std::string> parts = absl::StrSplit(rest, '/', absl::SkipEmpty());
  config.remote.bucket = parts.front();
  for (const std::string& part : std::span(parts).subspan(1)) config.remote.prefix += part + "/";
  return absl::OkStatus();
}

// Each user gets a directory of their own in it, so that any number may name the same one.
absl::Status ApplyShare(const std::string& text, Config& config) {
  if (text.empty()) return absl::OkStatus();
  if (config.has_remote()) return absl::InvalidArgumentError("it cannot be used with remote");
  if (absl::StrContains(text, "://")) return NotA("a directory", text);
  std::error_code ignored;
  config.remote.directory =
      std::filesystem::absolute(text, ignored) / fmt::format("uid-{}", geteuid());
  config.remote.is_personal = true;
  return absl::OkStatus();
}

// A directory's leases are cheap to renew, and their age is mostly known only by waiting.
absl::Status ApplyLeaseTime(const std::string& text, Config& config) {
  const char* fallback = config.remote.directory.empty() ? "30s" : "8s";
  KC_ASSIGN_OR_RETURN(config.remote.lease_time, Seconds(text.empty() ? fallback : text));
  return absl::OkStatus();
}

// Reads a setting with `parse`, into the given field of the Config.
#define KC_INTO(field, parse)                                    \
  [=](const std::string& text, Config& config) -> absl::Status { \
    KC_ASSIGN_OR_RETURN(config.field, parse(text));              \
    return absl::OkStatus();                                     \
  }

std::vector<Setting> MakeSettings() {
  using enum Setting::Traits;
  std::vector<Setting> settings = {
      {"data_dir", kFlag, Variable("STATE_DIRECTORY", UserDataDir::Choose().path),
       "Where the cache is kept", KC_INTO(data_dir, Directory)},
      {"runtime_dir", kFlag, Variable("RUNTIME_DIRECTORY", UserRuntimeDir()),
       "Where the sockets are", KC_INTO(runtime_dir, Directory)},
      {"max_size", kFlag | kReloads, "50G", "The budget for stored values, after compression",
       KC_INTO(budget.max_size, MaxSize)},
      {"memory_size", kFlag, "1G",
       "Memory for hot values, the index and transfers; the daemon takes up to 256M more",
       KC_INTO(memory_size, ParseSize)},
      {"gpus", kFlag, "all", "The GPUs on which to tune: all, callers, none, or numbers like 0,1",
       KC_INTO(gpus, Gpus)},
      {"idle_timeout", kFlag, "0s", "Stop after this long without a client; 0s for never",
       KC_INTO(idle_timeout, ParseDuration)},
      {"listen", kFlag, "", "Also serve gRPC on HOST:PORT", KC_INTO(listen, Optional<Address>)},
      {"redis_listen", kFlag, "", "Also serve the Redis protocol on HOST:PORT",
       KC_INTO(redis_listen, Optional<Address>)},
      {"metrics_listen", kFlag, "", "Serve Prometheus metrics on HOST:PORT",
       KC_INTO(metrics_listen, Optional<Address>)},
      {"insecure_tcp", kFlag | kSwitch, "false",
       "Allow TCP without TLS, and without credentials where none are configured",
       KC_INTO(tcp.insecure, ParseSwitch)},
      {"remote", kFlag, "", "Share with other nodes through s3://BUCKET/PREFIX or file:///DIR",
       ApplyRemote},
      {"share", kFlag, "", "Serve only this user, and share all namespaces through a directory",
       ApplyShare},
      {"remote_max_size", kFlag, "10G", "The budget for a shared directory",
       KC_INTO(remote.max_size, MaxSize)},
      {"log_level", kFlag | kReloads, "info", "debug, info, warning or error",
       KC_INTO(log_level, Level)},

      {"default_quota", kReloads, "0", "", KC_INTO(budget.default_quota, ParseSize)},
      {"redis_max_wait", kReloads, "5m", "", KC_INTO(redis_max_wait, ParseDuration)},
      {"max_lease_hold", kReloads, "1h", "", KC_INTO(max_lease_hold, AtLeastASecond)},
      {"tls.cert_file", 0, "", "", KC_INTO(tcp.certificate, Optional<ReadSmallFile>)},
      {"tls.key_file", 0, "", "", KC_INTO(tcp.key, Optional<ReadSecretFile>)},
      {"tls.client_ca_file", 0, "", "", KC_INTO(tcp.client_ca, Optional<ReadSmallFile>)},
      {"s3.cluster_secret_file", 0, "", "",
       KC_INTO(remote.cluster_secret, Optional<ReadSecretFile>)},
      {"s3.endpoint",
       0,
       "",
       "",
       KC_INTO(remote.endpoint, Optional<Url>),
       {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}},
      {"s3.region",
       0,
       "us-east-1",
       "",
       KC_INTO(remote.region, Text),
       {"AWS_REGION", "AWS_DEFAULT_REGION"}},
      {"s3.access_key_id",
       kReloads,
       "",
       "",
       KC_INTO(remote.credentials.access_key_id, Text),
       {"AWS_ACCESS_KEY_ID"}},
      {"s3.secret_access_key",
       kSecret | kReloads,
       "",
       "",
       KC_INTO(remote.credentials.secret_access_key, Text),
       {"AWS_SECRET_ACCESS_KEY"}},
      {"s3.session_token",
       kSecret | kReloads,
       "",
       "",
       KC_INTO(remote.credentials.session_token, Text),
       {"AWS_SESSION_TOKEN"}},
      {"s3.credential_process", kSecret | kReloads, "", "",
       KC_INTO(remote.credential_process, Text)},
      {"s3.addressing", 0, "auto", "", KC_INTO(remote.addressing, Addressing)},
      {"s3.ca_file", 0, "", "", KC_INTO(remote.ca_bundle, Text), {"AWS_CA_BUNDLE"}},
      {"s3.timeout", 0, "3s", "", KC_INTO(remote.timeout, Seconds)},
      {"s3.lease_time", 0, "", "", ApplyLeaseTime},
  };
  for (size_t i = 0; i < cache::kDefaultLimits.size(); ++i) {
    settings.push_back({fmt::format("limits.{}", cache::kLimitNames[i]), kReloads,
                        std::to_string(cache::kDefaultLimits[i]), "", KC_INTO(limits[i], Count)});
  }
  for (Setting& setting : settings) {
    if ((setting.traits & kFlag) == 0) continue;
    setting.variables = {"KERNCACHED_" + absl::AsciiStrToUpper(setting.key)};
  }
  return settings;
}

}  // namespace

std::span<const Setting> AllSettings() {
  static const auto* const kSettings = new std::vector(MakeSettings());
  return *kSettings;
}

absl::StatusOr<bool> ParseSwitch(const std::string& text) {
  bool on = false;
  if (!absl::SimpleAtob(text, &on)) return NotA("true or false", text);
  return on;
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  std::ifstream file(path);
  std::string text(kMiB, '\0');
  file.read(text.data(), std::ssize(text));
  if (file.good()) return absl::InvalidArgumentError(path + " is larger than 1 MiB");
  if (!file.eof()) return ErrnoError("cannot read " + path);
  text.resize(file.gcount());
  return text;
}

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  constexpr size_t kMinSecretSize = 16;
  KC_ASSIGN_OR_RETURN(std::string secret, ReadSmallFile(path));
  absl::StripAsciiWhitespace(&secret);
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && (status.st_mode & S_IROTH) != 0) {
    return absl::InvalidArgumentError(
        fmt::format("every user may read the secret in {0}: run `chmod o-r {0}`", path));
  }
  if (secret.size() < kMinSecretSize) {
    return absl::InvalidArgumentError(fmt::format(
        "the secret in {} is under 16 characters: make one with `openssl rand -hex 32`", path));
  }
  return secret;
}

}  // namespace kerncache::daemon
