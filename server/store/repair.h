#ifndef KERNCACHE_SERVER_STORE_REPAIR_H_
#define KERNCACHE_SERVER_STORE_REPAIR_H_

#include "absl/status/status.h"
#include "server/store/store.h"

namespace kerncache::store {

// Checks every file of a store, salvages it, and logs what was saved and lost. Also takes in the
// intact entries of the databases that release 0.1.0 set aside, unless their keys are in use. Those
// databases' files stay as they are.
absl::Status Repair(Store::Options options);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_REPAIR_H_
