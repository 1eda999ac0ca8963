// The daemon's settings. Each is declared once, in a table that drives the flags, the environment,
// the configuration file and --check-config.

#ifndef KERNCACHE_SERVER_DAEMON_CONFIG_H_
#define KERNCACHE_SERVER_DAEMON_CONFIG_H_

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/log.h"
#include "server/cache/access.h"
#include "server/cache/limits/admission.h"
#include "server/net/identity.h"
#include "server/remote/options.h"
#include "server/store/budget.h"
#include "server/tuner/gpu_choice.h"

namespace kerncache::daemon {

// A setting's unparsed text, and where it came from.
struct RawSetting {
  std::string text;
  std::string origin;
};

using RawSettings = std::map<std::string, RawSetting, std::less<>>;

struct Config {
  std::string data_dir;
  std::string runtime_dir;
  uint64_t memory_size = 0;
  absl::Duration idle_timeout;  // Zero for none.
  tuner::GpuChoice gpus;
  std::string listen;
  std::string redis_listen;
  std::string metrics_listen;
  net::TcpSecurity tcp;
  remote::Options remote;

  // A reload changes only these, and the credentials in `remote`.
  store::Budget budget;
  cache::Policy policy;
  cache::Limits limits{};
  absl::Duration redis_max_wait;
  absl::Duration max_lease_hold;
  LogLevel log_level = LogLevel::kInfo;

  RawSettings written;

  bool has_remote() const { return !remote.bucket.empty() || !remote.directory.empty(); }
};

struct Setting {
  enum Traits {
    kFlag = 1,  // Also a flag, with '-' for '_', and a variable KERNCACHED_KEY.
    kSwitch = 2,
    kReloads = 4,
    kSecret = 8,
  };

  std::string key;  // A dot leads into a table of the file.
  int traits;
  std::string fallback;
  std::string help;
  std::function<absl::Status(const std::string& text, Config&)> apply;
  std::vector<std::string>
      variables;  // Environment variables that set it. The first that is set wins.
};

std::span<const Setting> AllSettings();

// Takes each setting from the flags, else the environment, else the file, if `path` names one.
// Any mistake is INVALID_ARGUMENT, and says where it is.
absl::StatusOr<Config> LoadConfig(const std::string& path, const RawSettings& flags);

// One line for each setting, with its value and origin. Secrets are hidden.
std::string DescribeConfig(const Config& config);

// Refuses a file of more than 1 MiB.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

// Drops white space at the ends. Refuses a file that every user may read, and a short secret.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

absl::StatusOr<bool> ParseSwitch(const std::string& text);

}  // namespace kerncache::daemon

#endif  // KERNCACHE_SERVER_DAEMON_CONFIG_H_
