#include "server/remote/secret_verifier.h"

#include <map>

#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "common/units.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

absl::Status WrongSecret(const ObjectStore& objects) {
  return absl::UnavailableError(fmt::format(
      "this node's cluster secret is not the one that {} was written with, so it can use nothing "
      "there and writes nothing: correct s3.cluster_secret_file, or give a new secret a new prefix",
      objects.name()));
}

}  // namespace

absl::StatusOr<std::optional<v1::Entry>> DescribeObject(ObjectStore& objects,
                                                        const std::string& name) {
  // Reading a small object to its end costs less than the connection that stopping would.
  constexpr size_t kWorthFinishing = 256 * kKiB;
  KC_ASSIGN_OR_RETURN(std::string secret, objects.Secret());
  ObjectParser parser(name, std::move(secret));
  size_t received = 0;
  auto take = [&](std::string_view bytes) -> absl::StatusOr<bool> {
    received += bytes.size();
    KC_RETURN_IF_ERROR(parser.ReadHead(bytes));
    return parser.record() == nullptr || received < kWorthFinishing;
  };
  KC_ASSIGN_OR_RETURN(const bool exists, objects.Download(name, take));
  if (!exists) return std::nullopt;
  if (parser.record() == nullptr) return absl::DataLossError("it is cut short");
  return parser.record()->entry();
}

SecretVerifier::SecretVerifier(ObjectStore* objects)
    : objects_(*objects), watcher_([this] { Watch(); }) {}

SecretVerifier::~SecretVerifier() { closing_.Notify(); }

absl::Status SecretVerifier::Check(absl::Duration timeout) const {
  const absl::MutexLock lock(&mu_);
  auto is_known = [this] {
    mu_.AssertHeld();
    return is_secret_right_.has_value();
  };
  if (!mu_.AwaitWithTimeout(absl::Condition(&is_known), timeout)) {
    return absl::UnavailableError("the store has yet to confirm this node's secret");
  }
  return *is_secret_right_ ? absl::OkStatus() : WrongSecret(objects_);
}

bool SecretVerifier::has_wrong_secret() const {
  const absl::MutexLock lock(&mu_);
  return is_secret_right_ == false;
}

void SecretVerifier::Watch() {
  absl::Duration pause;
  while (!closing_.WaitForNotificationWithTimeout(pause)) {
    pause = absl::ZeroDuration();
    if (!objects_.AwaitHealthy(absl::Milliseconds(100))) continue;
    const absl::StatusOr<bool> verdict = Verify();
    // A rule for the objects' lifetime removes the check too, which is then made again.
    pause = Jitter(verdict.ok() ? absl::Minutes(1) : absl::Seconds(1));
    if (!verdict.ok()) continue;
    const absl::MutexLock lock(&mu_);
    if (std::exchange(is_secret_right_, *verdict) != false && !*verdict) {
      Log(LogLevel::kError, "{}", Message(WrongSecret(objects_)));
    }
  }
}

absl::StatusOr<bool> SecretVerifier::Verify() {
  KC_ASSIGN_OR_RETURN(const std::string secret, objects_.Secret());
  const std::string ours = SecretCheck(secret);
  KC_ASSIGN_OR_RETURN(auto theirs, objects_.ReadVersioned(kSecretCheckObject));
  // One of another form is damaged or unfinished, and says nothing of the others' secret.
  if (!theirs || theirs->text.size() != ours.size() || !theirs->text.ends_with('\n')) {
    KC_ASSIGN_OR_RETURN(const bool fits, MatchesStoredEntries());
    if (!fits) return false;
    const absl::Status written =
        objects_.WriteVersioned(kSecretCheckObject, ours, theirs ? theirs->version : "").status();
    if (!absl::IsAborted(written)) KC_RETURN_IF_ERROR(written);
    KC_ASSIGN_OR_RETURN(theirs, objects_.ReadVersioned(kSecretCheckObject));
  }
  if (!theirs || theirs->text.size() != ours.size()) {
    return absl::UnavailableError("the check cannot be read");
  }
  return theirs->text == ours;
}

// A store can have entries but no check object. A node with the wrong secret must not create that
// object, so the secret is first tried on the newest entries.
absl::StatusOr<bool> SecretVerifier::MatchesStoredEntries() {
  constexpr size_t kSampleSize = 16;
  constexpr int kMaxPages = 5;
  std::multimap<absl::Time, std::string, std::greater<>> newest;
  int pages = 0;
  const absl::Status listed = objects_.List(kFormatPrefix, [&](const auto& page) {
    for (const auto& [name, written] : page) {
      if (IsEntryObject(name)) newest.emplace(written, name);
      if (newest.size() > kSampleSize) newest.erase(std::prev(newest.end()));
    }
    return ++pages < kMaxPages ? absl::OkStatus() : absl::CancelledError();
  });
  if (absl::IsUnavailable(listed)) return listed;

  bool has_foreign = false;
  for (const auto& [written, name] : newest) {
    const absl::StatusOr<std::optional<v1::Entry>> entry = DescribeObject(objects_, name);
    if (entry.ok() && *entry) return true;
    if (!absl::IsDataLoss(entry.status())) KC_RETURN_IF_ERROR(entry.status());
    has_foreign = has_foreign || !entry.ok();
  }
  return !has_foreign;
}

}  // namespace kerncache::remote
