#include "common/time.h"

#include <chrono>
#include <random>

namespace kerncache {
namespace {

template <typename Proto>
Proto Split(absl::Duration duration) {
  Proto proto;
  proto.set_seconds(absl::IDivDuration(duration, absl::Seconds(1), &duration));
  proto.set_nanos(static_cast<int32_t>(absl::ToInt64Nanoseconds(duration)));
  return proto;
}

}  // namespace

absl::Duration FromProto(const google::protobuf::Duration& duration) {
  return absl::Seconds(duration.seconds()) + absl::Nanoseconds(duration.nanos());
}

absl::Time FromProto(const google::protobuf::Timestamp& time) {
  return absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos());
}

google::protobuf::Duration ToProto(absl::Duration duration) {
  return Split<google::protobuf::Duration>(duration);
}

google::protobuf::Timestamp ToProto(absl::Time time) {
  return Split<google::protobuf::Timestamp>(time - absl::UnixEpoch());
}

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

absl::Duration Jitter(absl::Duration duration) {
  thread_local std::minstd_rand random(std::random_device{}());
  return duration * std::uniform_real_distribution(0.5, 1.5)(random);
}

}  // namespace kerncache
