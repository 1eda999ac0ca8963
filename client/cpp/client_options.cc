#include "kerncache/client_options.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/units.h"

namespace kerncache {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<std::string> ListVariable(const char* name) {
  std::vector<std::string> items = absl::StrSplit(Variable(name), ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text) {
  double seconds = 0;
  const bool bare_number = absl::SimpleAtod(text, &seconds);
  KC_ASSIGN_OR_RETURN(const absl::Duration timeout, ParseDuration(bare_number ? text + "s" : text));
  if (timeout < absl::Milliseconds(1)) return absl::InvalidArgumentError("must be at least 1 ms");
  return timeout;
}

}  // namespace

absl::StatusOr<ClientOptions> ClientOptions::FromEnvironment() {
  ClientOptions options{
      .endpoint = Variable("KERNCACHE_ENDPOINT"),
      .default_namespace = Variable("KERNCACHE_NAMESPACE"),
      .read_namespaces = ListVariable("KERNCACHE_READ_NAMESPACES"),
      .trusted_users = ListVariable("KERNCACHE_TRUSTED_USERS"),
      .token = Variable("KERNCACHE_TOKEN"),
      .tls_ca = Variable("KERNCACHE_TLS_CA"),
      .tls_cert = Variable("KERNCACHE_TLS_CERT"),
      .tls_key = Variable("KERNCACHE_TLS_KEY"),
      .plaintext = Variable("KERNCACHE_PLAINTEXT") == "1",
  };
  if (const std::string text = Variable("KERNCACHE_TIMEOUT"); !text.empty()) {
    const absl::StatusOr<absl::Duration> timeout = ParseTimeout(text);
    KC_RETURN_IF_ERROR(WithContext(timeout.status(), "KERNCACHE_TIMEOUT"));
    options.timeout = *timeout;
  }
  return options;
}

}  // namespace kerncache
