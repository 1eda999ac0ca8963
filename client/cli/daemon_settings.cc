#include "client/cli/daemon_settings.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/str_split.h"
#include "client/cpp/settings.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

constexpr char kSettingsFile[] = "settings";
constexpr const char* kRemoteVariables[] = {kDaemonsShareVariable, "KERNCACHED_REMOTE",
                                            "KERNCACHED_CONFIG"};

bool IsForAws(const DaemonSettings::value_type& setting) {
  return setting.first.starts_with("AWS_");
}

void AddIfSetting(const std::string& variable, DaemonSettings& settings) {
  const std::pair<std::string, std::string> setting =
      absl::StrSplit(variable, absl::MaxSplits('=', 1));
  if ((variable.starts_with("KERNCACHED_") || IsForAws(setting)) && !setting.second.empty()) {
    settings.insert(setting);
  }
}

// The file holds variables as /proc does, each with a NUL after it.
DaemonSettings ReadSettings(const std::filesystem::path& path) {
  DaemonSettings settings;
  std::ifstream file(path);
  for (std::string variable; std::getline(file, variable, '\0');) AddIfSetting(variable, settings);
  return settings;
}

// Asks no file system, since a shared one may hang.
std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  std::string absolute = std::filesystem::absolute(path, error);
  if (error || path.find("://") != path.npos) return path;
  while (absolute.size() > 1 && absolute.ends_with('/')) absolute.pop_back();
  return absolute;
}

}  // namespace

DaemonSettings WantedSettings() {
  DaemonSettings settings;
  for (char** each = environ; *each != nullptr; ++each) AddIfSetting(*each, settings);
  if (!Variable(kShareVariable).empty()) settings[kDaemonsShareVariable] = Variable(kShareVariable);
  for (const char* name : {"KERNCACHED_CONFIG", kDataDirVariable, kDaemonsShareVariable}) {
    if (settings.contains(name)) settings[name] = AbsolutePath(settings[name]);
  }
  // Most jobs have these for their own use.
  if (!MayShare(settings) || settings.contains(kDaemonsShareVariable)) {
    std::erase_if(settings, IsForAws);
  }
  return settings;
}

DaemonSettings SettingsOfProcess(pid_t pid) {
  return ReadSettings(fmt::format("/proc/{}/environ", pid));
}

bool MayShare(const DaemonSettings& settings) {
  return std::ranges::any_of(kRemoteVariables, [&](auto name) { return settings.contains(name); });
}

DaemonSettings WithoutRemote(DaemonSettings settings) {
  for (const char* name : kRemoteVariables) settings.erase(name);
  return settings;
}

DaemonSettings Inherit(DaemonSettings wanted, DaemonSettings earlier) {
  earlier.erase(kDataDirVariable);
  // These belong together: a new remote replaces the old, as new credentials do the old ones.
  if (MayShare(wanted)) earlier = WithoutRemote(std::move(earlier));
  if (wanted.contains("AWS_ACCESS_KEY_ID")) earlier.erase("AWS_SESSION_TOKEN");
  wanted.merge(earlier);
  return wanted;
}

std::vector<std::string> UnmetSettings(const DaemonSettings& wanted, const DaemonSettings& actual) {
  std::vector<std::string> names;
  for (const auto& [name, value] : wanted) {
    if (const auto found = actual.find(name); found == actual.end() || found->second != value) {
      names.push_back(name == kDaemonsShareVariable ? kShareVariable : name);
    }
  }
  return names;
}

DaemonSettings WorthKeeping(DaemonSettings settings) {
  std::erase_if(settings, IsForAws);
  settings.erase(kDataDirVariable);
  return settings;
}

void KeepSettings(const std::filesystem::path& data, const DaemonSettings& settings) {
  const DaemonSettings kept = WorthKeeping(settings);
  if (kept == KeptSettings(data)) return;  // On a full disk, rewriting the file would empty it.
  std::ofstream file(data / kSettingsFile);
  for (const auto& [name, value] : kept) file << name << '=' << value << '\0';
}

DaemonSettings KeptSettings(const std::filesystem::path& data) {
  return ReadSettings(data / kSettingsFile);
}

}  // namespace kerncache::cli
