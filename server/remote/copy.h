// Moving one entry between the local store and the bucket. Thread-safe. UNAVAILABLE means that the
// bucket is out of use, and DATA_LOSS that the source is not to be trusted.

#ifndef KERNCACHE_SERVER_REMOTE_COPY_H_
#define KERNCACHE_SERVER_REMOTE_COPY_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/remote/bucket.h"
#include "server/store/store.h"

namespace kerncache::remote {

// Returns false if the bucket has nothing for this key that is newer than `local`, the store's
// current entry. ABORTED if that changes meanwhile.
absl::StatusOr<bool> CopyFromBucket(Bucket& bucket, store::Store& store, const v1::Key& key,
                                    const std::optional<store::Reader>& local);

// NOT_FOUND if the store no longer has the entry.
absl::Status CopyToBucket(Bucket& bucket, store::Store& store, const v1::Key& key);

absl::Status DeleteFromBucket(Bucket& bucket, const v1::Key& key);

// Reads only the start of an object, whose `name` comes after the bucket's prefix.
absl::StatusOr<std::optional<v1::Entry>> DescribeObject(Bucket& bucket, const std::string& name);

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_COPY_H_
