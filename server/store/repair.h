#ifndef KERNCACHE_SERVER_STORE_REPAIR_H_
#define KERNCACHE_SERVER_STORE_REPAIR_H_

#include "absl/status/status.h"
#include "server/store/store.h"

namespace kerncache::store {

// Copies into `store` every intact entry of the databases that were set aside in its directory,
// unless it has one with the same key, and logs what it saved. The damaged files stay as they are.
absl::Status Repair(Store& store);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_REPAIR_H_
