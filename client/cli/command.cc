#include "client/cli/command.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::cli {

Setter Into(std::string& target) {
  return [&target](const std::string& word) { return CheckUtf8("the text", target = word); };
}

Setter Into(std::filesystem::path& target) {
  return [&target](const std::string& word) {
    target = word;
    return word.empty() ? absl::InvalidArgumentError("the path is empty") : absl::OkStatus();
  };
}

Setter Into(uint32_t& target) {
  return [&target](const std::string& word) {
    if (absl::SimpleAtoi(word, &target)) return absl::OkStatus();
    return absl::InvalidArgumentError(
        fmt::format("{} is not a whole number from 0 to {}", Quote(word), UINT32_MAX));
  };
}

Setter Into(absl::Duration& target) {
  return [&target](const std::string& word) -> absl::Status {
    KC_ASSIGN_OR_RETURN(target, ParseDuration(word));
    return absl::OkStatus();
  };
}

Parameter& Command::Argument(std::string name, std::string help, Setter set) {
  Parameter& argument = Option(std::move(name), "", std::move(help), std::move(set));
  argument.required = true;
  return argument;
}

Parameter& Command::Option(std::string names, std::string value_name, std::string help,
                           Setter set) {
  parameters.push_back({std::move(names), std::move(value_name), std::move(help), std::move(set)});
  return parameters.back();
}

void Command::Flag(std::string names, std::string help, bool& target) {
  Option(std::move(names), "", std::move(help), [&target](const std::string&) {
    target = true;
    return absl::OkStatus();
  });
}

}  // namespace kerncache::cli
