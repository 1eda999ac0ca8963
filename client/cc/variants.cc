#include "client/cc/variants.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "client/cpp/settings.h"
#include "common/files.h"
#include "common/status.h"
#include "common/time.h"

namespace kerncache::cc {

double RefreshStart() {
  static const double kStart = [] {
    double start = 0;
    const bool is_known = Variable("KERNCACHE_REFRESH") != "1" ||
                          absl::SimpleAtod(Variable("KERNCACHE_REFRESH_SINCE"), &start);
    return is_known ? start : absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  }();
  return kStart;
}

bool IsChecking() { return Variable("KERNCACHE_CHECK") == "1"; }

absl::StatusOr<Choice> Choose(const v1::Entry& entry, std::string_view bytes, absl::Time started,
                              Use use) {
  KC_ASSIGN_OR_RETURN(const uint64_t size, CheckFiles(entry.files()));
  if (size != bytes.size()) return absl::InternalError("the value is cut short");

  Choice choice;
  *choice.outcome.mutable_key() = entry.key();
  absl::Status newest;  // The newest variant tells the most.
  for (const v1::File& file : entry.files()) {
    google::protobuf::Arena arena;  // A record has thousands of parts.
    Variant& variant = *Variant::default_instance().New(&arena);
    absl::Status status;
    if (!variant.ParseFromArray(bytes.data(), static_cast<int>(file.size()))) {
      status = absl::DataLossError("it cannot be parsed");
    } else if (variant.refreshed() < RefreshStart()) {
      status = absl::FailedPreconditionError("this run makes everything again");
    } else {
      choice.has_fresh = true;
      status = use(variant);
    }
    if (status.ok()) {
      choice.taken = true;
      const absl::Duration saved = FromProto(entry.cost()) - (absl::Now() - started);
      *choice.outcome.mutable_saved() = ToProto(std::max(saved, absl::ZeroDuration()));
      return choice;
    }
    if (status.code() == WrongValueError("").code()) {
      choice.has_wrong = true;
      newest = status;
      break;
    }
    newest.Update(status);
    bytes.remove_prefix(file.size());
  }
  choice.outcome.set_rejection(FitText(std::string(Message(newest)), kMaxReasonSize));
  return choice;
}

}  // namespace kerncache::cc
