#include "kerncache/client_options.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/settings.h"
#include "common/run.h"
#include "common/status.h"

namespace kerncache {
namespace {

std::vector<std::string> ListVariable(const char* name) {
  std::vector<std::string> items = absl::StrSplit(Variable(name), ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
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
      .skip_unreadable = true,
  };
  if (OwnEndpointOfRun()) options.endpoint.clear();
  const std::pair<std::string, std::string> run =
      absl::StrSplit(Variable(kRunVariable), absl::MaxSplits(' ', 1));
  options.run_id = FitText(run.first, kMaxRunIdSize);
  options.label = FitText(run.second, kMaxLabelSize);
  if (const std::string label = Variable("KERNCACHE_LABEL"); !label.empty()) {
    KC_RETURN_IF_ERROR(WithContext(CheckLabelText(label), "KERNCACHE_LABEL"));
    options.label = label;
  }
  if (const std::string text = Variable("KERNCACHE_TIMEOUT"); !text.empty()) {
    const absl::StatusOr<absl::Duration> timeout = ParseTimeout(text);
    KC_RETURN_IF_ERROR(WithContext(timeout.status(), "KERNCACHE_TIMEOUT"));
    options.timeout = *timeout;
  }
  return options;
}

}  // namespace kerncache
