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

// Returns `key`, in the default namespace if it names none.
absl::StatusOr<v1::Key> QualifyKey(const v1::Key& key, const ClientOptions& client);

absl::StatusOr<v1::GetRequest> MakeGetRequest(const v1::Key& key, const GetOptions& options,
                                              Connection& connection);

absl::StatusOr<v1::PutHeader> MakePutHeader(const v1::Key& key, std::span<const v1::File> files,
                                            const PutOptions& options, const ClientOptions& client);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_REQUESTS_H_
