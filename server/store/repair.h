#ifndef KERNCACHE_SERVER_STORE_REPAIR_H_
#define KERNCACHE_SERVER_STORE_REPAIR_H_

#include "absl/status/status.h"
#include "server/store/store.h"

namespace kerncache::store {

// Checks every file of a store, salvages it, and logs what was saved and lost. Also imports the
// intact entries of the damaged databases that a daemon of format 1 set aside, unless their keys
// are in use. Those databases' files stay as they are.
absl::Status Repair(Store::Options options);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_REPAIR_H_
