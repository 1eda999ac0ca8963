// The methods of Client that move no values. See get.cc, put.cc and lease.cc for the others.

#include "kerncache/client.h"

#include "client/cpp/connection.h"
#include "client/cpp/requests.h"

namespace kerncache {

Client::Client(ClientOptions options)
    : connection_(std::make_unique<Connection>(std::move(options))) {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

absl::StatusOr<std::optional<v1::Entry>> Client::Describe(const v1::Key& key) const {
  v1::DescribeRequest request;
  KC_ASSIGN_OR_RETURN(*request.mutable_key(), QualifyKey(key, connection_->options()));
  absl::StatusOr<v1::Entry> entry = connection_->Call<v1::Entry>(request);
  if (absl::IsNotFound(entry.status())) return std::nullopt;
  KC_RETURN_IF_ERROR(entry.status());
  return *std::move(entry);
}

absl::Status Client::List(const v1::Filter& filter,
                          absl::FunctionRef<absl::Status(const v1::Entry&)> visit) const {
  v1::ListRequest request;
  *request.mutable_filter() = filter;
  request.set_page_size(1000);
  do {
    KC_ASSIGN_OR_RETURN(const auto page, connection_->Call<v1::ListResponse>(request));
    for (const v1::Entry& entry : page.entries()) KC_RETURN_IF_ERROR(visit(entry));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

absl::StatusOr<bool> Client::Delete(const v1::Key& key) const {
  v1::DeleteRequest request;
  KC_ASSIGN_OR_RETURN(*request.mutable_key(), QualifyKey(key, connection_->options()));
  const absl::Status status = connection_->Call<v1::DeleteResponse>(request).status();
  if (absl::IsNotFound(status)) return false;
  KC_RETURN_IF_ERROR(status);
  return true;
}

}  // namespace kerncache
