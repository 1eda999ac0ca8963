#include "server/daemon/config.h"

#include <cstdlib>

#include "common/status.h"
#include "server/daemon/config_file.h"

namespace kerncache::daemon {
namespace {

RawSetting Choose(const Setting& setting, const RawSettings& flags, const RawSettings& file) {
  if (flags.contains(setting.key)) return flags.at(setting.key);
  for (const std::string& variable : setting.variables) {
    const char* value = std::getenv(variable.c_str());
    if (value != nullptr && *value != '\0') return {value, variable};
  }
  if (file.contains(setting.key)) return file.at(setting.key);
  return {setting.fallback, "default"};
}

absl::Status CheckTcp(const net::TcpSecurity& tcp, const std::string& address, bool has_secrets,
                      std::string_view secrets) {
  if (address.empty() || tcp.insecure) return absl::OkStatus();
  if (!tcp.certificate.empty() && (has_secrets || !tcp.client_ca.empty())) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format(
      "refusing to serve {} {}: set tls.cert_file and tls.key_file, with tls.client_ca_file or {}; "
      "or pass --insecure-tcp if all who can reach it may run code in its clients",
      address, tcp.certificate.empty() ? "without TLS" : "without authentication", secrets));
}

// Checks the constraints between settings.
absl::Status CheckConsistency(const Config& config) {
  const net::TcpSecurity& tcp = config.tcp;
  if (tcp.certificate.empty() != tcp.key.empty() || (tcp.key.empty() && !tcp.client_ca.empty())) {
    return absl::InvalidArgumentError("TLS needs both tls.cert_file and tls.key_file");
  }
  KC_RETURN_IF_ERROR(
      CheckTcp(tcp, config.listen, !config.policy.token_digests.empty(), "[tokens]"));
  KC_RETURN_IF_ERROR(CheckTcp(tcp, config.redis_listen, config.policy.HasRedisPasswords(),
                              "a namespace's redis_password_file"));
  if (config.remote.is_personal && !(config.listen + config.redis_listen).empty()) {
    return absl::InvalidArgumentError(
        "share is for a daemon that serves one user: with listen or redis_listen, use remote");
  }
  if (config.remote.bucket.empty()) return absl::OkStatus();
  if (config.remote.cluster_secret.empty()) {
    return absl::InvalidArgumentError(
        "--remote needs s3.cluster_secret_file, a file with the same secret on every node");
  }
  const remote::Credentials& fixed = config.remote.credentials;
  if (config.remote.credential_process.empty() &&
      (fixed.access_key_id.empty() || fixed.secret_access_key.empty())) {
    return absl::InvalidArgumentError(
        "--remote needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, s3.access_key_id and "
        "s3.secret_access_key, or s3.credential_process");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> LoadConfig(const std::string& path, const RawSettings& flags) {
  Config config;
  RawSettings file;
  if (!path.empty()) {
    KC_ASSIGN_OR_RETURN(file, ReadConfigFile(path, config));
  }
  for (const Setting& setting : AllSettings()) {
    const RawSetting& written = config.written[setting.key] = Choose(setting, flags, file);
    if (const absl::Status status = setting.apply(written.text, config); !status.ok()) {
      return absl::InvalidArgumentError(
          fmt::format("{}: {}: {}", written.origin, setting.key, Message(status)));
    }
  }
  KC_RETURN_IF_ERROR(CheckConsistency(config));
  return config;
}

std::string DescribeConfig(const Config& config) {
  std::string text;
  for (const Setting& setting : AllSettings()) {
    const RawSetting& written = config.written.at(setting.key);
    const bool hidden = (setting.traits & Setting::kSecret) != 0 && !written.text.empty();
    text += fmt::format("{:<22} = {:<36} # {}\n", setting.key,
                        hidden ? "(hidden)" : fmt::format("\"{}\"", written.text), written.origin);
  }
  for (const auto& [name, shared] : config.policy.namespaces) {
    text += fmt::format("# shared namespace: {}\n", name);
  }
  for (const auto& [name, digest] : config.policy.token_digests) {
    text += fmt::format("# token: {}\n", name);
  }
  return text;
}

}  // namespace kerncache::daemon
