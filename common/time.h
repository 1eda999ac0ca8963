// Converting between abseil's times and protobuf's, and a clock for waits.

#ifndef KERNCACHE_COMMON_TIME_H_
#define KERNCACHE_COMMON_TIME_H_

#include "absl/time/time.h"
#include "google/protobuf/duration.pb.h"
#include "google/protobuf/timestamp.pb.h"

namespace kerncache {

absl::Duration FromProto(const google::protobuf::Duration& duration);
absl::Time FromProto(const google::protobuf::Timestamp& time);
google::protobuf::Duration ToProto(absl::Duration duration);
google::protobuf::Timestamp ToProto(absl::Time time);

// A monotonic clock. Only the differences of its readings mean anything.
absl::Time SteadyNow();

// Returns a random 0.5 to 1.5 times `duration`, so that nodes do not all retry at once.
absl::Duration Jitter(absl::Duration duration);

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_TIME_H_
