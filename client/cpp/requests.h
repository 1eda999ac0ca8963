// Turning a caller's keys and options into requests.

#ifndef KERNCACHE_CLIENT_CPP_REQUESTS_H_
#define KERNCACHE_CLIENT_CPP_REQUESTS_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cpp/connection.h"
#include "kerncache/client.h"

namespace kerncache {

// Protobuf's strings must be UTF-8, and a daemon could only say that it cannot parse the request.
absl::Status CheckUtf8(std::string_view what, const std::string& text);

// Returns `key`, in the default namespace if it names none.
absl::StatusOr<v1::Key> QualifyKey(const v1::Key& key, const ClientOptions& client);

absl::StatusOr<v1::GetRequest> MakeGetRequest(const v1::Key& key, const GetOptions& options,
                                              Connection& connection);

absl::StatusOr<v1::PutHeader> MakePutHeader(const v1::Key& key, std::span<const v1::File> files,
                                            const PutOptions& options, const ClientOptions& client);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_REQUESTS_H_
