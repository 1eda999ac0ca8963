#include "client/cpp/requests.h"

#include "client/cpp/settings.h"
#include "common/status.h"
#include "common/time.h"

namespace kerncache {
namespace {

absl::Status CopyFields(const std::map<std::string, std::string>& from,
                        google::protobuf::Map<std::string, std::string>& to) {
  for (const auto& [name, value] : from) {
    KC_RETURN_IF_ERROR(CheckUtf8("the field", name));
    KC_RETURN_IF_ERROR(CheckUtf8("the field's value", value));
    to[name] = value;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Key> QualifyKey(const v1::Key& key, const ClientOptions& client) {
  v1::Key qualified = key;
  if (key.namespace_().empty()) qualified.set_namespace_(client.default_namespace);
  KC_RETURN_IF_ERROR(CheckUtf8("the namespace", qualified.namespace_()));
  KC_RETURN_IF_ERROR(CheckUtf8("the config hash", key.config_hash()));
  KC_RETURN_IF_ERROR(CheckUtf8("the kind", key.kind()));
  KC_RETURN_IF_ERROR(CheckUtf8("the name", key.name()));
  return qualified;
}

absl::StatusOr<v1::GetRequest> MakeGetRequest(const v1::Key& key, const GetOptions& options,
                                              Connection& connection) {
  v1::GetRequest request;
  KC_ASSIGN_OR_RETURN(*request.mutable_key(), QualifyKey(key, connection.options()));
  if (key.namespace_().empty()) {
    KC_ASSIGN_OR_RETURN(const std::vector<std::string> names, connection.ReadNamespaces());
    request.mutable_read_namespaces()->Add(names.begin(), names.end());
  }
  request.set_or_shared(options.or_shared);
  request.set_peek(options.peek);
  request.set_accept_zstd(true);
  KC_RETURN_IF_ERROR(CopyFields(options.fields, *request.mutable_fields()));
  return request;
}

absl::StatusOr<v1::PutHeader> MakePutHeader(const v1::Key& key, std::span<const v1::File> files,
                                            const PutOptions& options,
                                            const ClientOptions& client) {
  v1::PutHeader header;
  KC_ASSIGN_OR_RETURN(*header.mutable_key(), QualifyKey(key, client));
  for (const v1::File& file : files) {
    KC_RETURN_IF_ERROR(CheckUtf8("the file name", file.path()));
    *header.add_files() = file;
  }
  *header.mutable_cost() = ToProto(options.cost);
  if (options.lifetime != absl::InfiniteDuration()) {
    *header.mutable_lifetime() = ToProto(options.lifetime);
  }
  header.set_pinned(options.pinned);
  header.set_max_variants(options.max_variants);
  for (const std::string& label : options.labels) {
    KC_RETURN_IF_ERROR(CheckUtf8("the label", label));
    header.add_labels(label);
  }
  KC_RETURN_IF_ERROR(CopyFields(options.fields, *header.mutable_fields()));
  return header;
}

}  // namespace kerncache
