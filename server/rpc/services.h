// The gRPC services. Each only translates, and what it is given must outlive it.

#ifndef KERNCACHE_SERVER_RPC_SERVICES_H_
#define KERNCACHE_SERVER_RPC_SERVICES_H_

#include <memory>
#include <string>

#include "server/cache/cache.h"
#include "server/rpc/call_admitter.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace kerncache::tuner {
class Tuner;
}  // namespace kerncache::tuner

namespace kerncache::rpc {

std::unique_ptr<grpc::Service> NewCacheService(CallAdmitter* call_admitter, cache::Cache* cache);
std::unique_ptr<grpc::Service> NewAdminService(CallAdmitter* call_admitter, cache::Cache* cache);
std::unique_ptr<grpc::Service> NewTunerService(CallAdmitter* call_admitter, tuner::Tuner* tuner);

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_SERVICES_H_
