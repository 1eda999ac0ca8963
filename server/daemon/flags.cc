#include "server/daemon/flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_replace.h"
#include "common/version.h"

namespace kerncache::daemon {

Flags ParseFlagsOrExit(int argc, char** argv) {
  Flags flags;
  CLI::App app("Caches compiled kernels and tunes GEMMs for the workers of this node.",
               "kerncached");
  app.footer(
      "Each setting comes from its flag, else from a variable such as KERNCACHED_MAX_SIZE, else "
      "from "
      "the file.\nSIGHUP reloads limits and access rules. SIGTERM finishes the calls in flight and "
      "stops.");
  app.set_version_flag("--version", std::string(kVersion));
  app.add_option("--config", flags.config_file, "A TOML file of settings and access rules")
      ->envname("KERNCACHED_CONFIG");
  app.add_flag("--check-config", flags.check_config, "Show each setting and its origin, and exit");
  app.add_flag("--repair", flags.repair,
               "Check every file, rebuild the database of what is sound, and exit");

  for (const Setting& setting : AllSettings()) {
    if ((setting.traits & Setting::kFlag) == 0) continue;
    const std::string flag = "--" + absl::StrReplaceAll(setting.key, {{"_", "-"}});
    auto set = [&, flag](const std::string& text) { flags.settings[setting.key] = {text, flag}; };
    if ((setting.traits & Setting::kSwitch) != 0) {
      app.add_flag_callback(
          flag, [set] { set("true"); }, setting.help);
    } else {
      app.add_option_function<std::string>(flag, set, setting.help)
          ->default_str(setting.fallback)
          ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : kExitBadInput);
  }
  return flags;
}

}  // namespace kerncache::daemon
