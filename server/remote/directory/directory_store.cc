#include "server/remote/directory/directory_store.h"

#include <algorithm>

#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"

namespace kerncache::remote {
namespace {

// A file is opened anew for each part, so that no thread but the call's ever has to close it.
constexpr size_t kBytesPerCall = kMiB;
// How often a file's time is renewed while it is in use, for the order of eviction.
constexpr absl::Duration kTouchEvery = absl::Minutes(10);
// How far nodes' clocks may differ before a live lease is taken over.
constexpr absl::Duration kClockAllowance = absl::Minutes(1);
// How soon a daemon in use notices that the directory or its secret has been replaced.
constexpr absl::Duration kRecheckEvery = absl::Seconds(10);

// A version is a hash of the text, which is never empty.
absl::StatusOr<bool> HasVersion(const Directory& directory, const std::string& object,
                                const std::string& version) {
  KC_ASSIGN_OR_RETURN(const auto part, directory.Read(object, {.revalidate = true}));
  return part && Sha256Hex(part->bytes) == version;
}

// The new text is created under a name that only one writer can have, which so acts as a lock.
absl::StatusOr<bool> ReplaceVersion(const Directory& directory, const std::string& object,
                                    const std::string& text, const std::string& version,
                                    absl::Time stale_before) {
  const std::string lock = fmt::format("{}{}next", object, Directory::kTemporaryMark);
  KC_ASSIGN_OR_RETURN(const bool is_locked, directory.Create(lock, text));
  if (!is_locked) {
    KC_ASSIGN_OR_RETURN(const auto other, directory.Read(lock, {.revalidate = true}));
    if (other && other->modified < stale_before) KC_RETURN_IF_ERROR(directory.Remove(lock));
    return absl::AbortedError("a collision");
  }
  absl::StatusOr<bool> replaced = HasVersion(directory, object, version);
  if (replaced.value_or(false)) {
    const absl::Status renamed = directory.Rename(lock, object);
    if (renamed.ok()) return true;
    replaced = renamed;
  }
  directory.Remove(lock).IgnoreError();
  return replaced;
}

const absl::Status& StatusOf(const absl::Status& status) { return status; }
const absl::Status& StatusOf(const auto& result) { return result.status(); }

}  // namespace

absl::Time DirectoryStore::Probed::now() const { return SteadyNow() + clock_offset; }

DirectoryStore::DirectoryStore(Options options)
    : options_(std::move(options)),
      budget_(options_.max_size),
      calls_(options_.timeout),
      breaker_("the directory " + Printable(options_.directory)) {
  breaker_.Start([this] { return Probe(); });
  sweeper_ = std::thread([this] { SweepWhenCalledFor(); });
}

DirectoryStore::~DirectoryStore() {
  Cancel();
  sweeper_.join();
  breaker_.Stop();
}

void DirectoryStore::Cancel() {
  breaker_.Mute();
  calls_.Cancel();
  const absl::MutexLock lock(&mu_);
  closing_ = true;
}

template <typename Work>
auto DirectoryStore::Call(Work work) {
  using Result = decltype(calls_.Run(std::move(work)));
  if (absl::Status failure = breaker_.failure(); !failure.ok()) return Result(std::move(failure));
  Result result = calls_.Run(std::move(work));
  const absl::Status& status = StatusOf(result);
  if (absl::IsFailedPrecondition(status)) breaker_.RequestProbe();
  if (!absl::IsDeadlineExceeded(status)) return result;
  breaker_.Trip(status);
  return static_cast<Result>(absl::UnavailableError(status.message()));
}

absl::Status DirectoryStore::Probe() {
  KC_RETURN_IF_ERROR(calls_.CheckNoneHangs());
  const auto probe = [options = options_](const auto& beat) -> absl::StatusOr<Probed> {
    KC_ASSIGN_OR_RETURN(Directory directory,
                        Directory::Open(options.directory, options.is_personal));
    beat();
    std::string secret = options.cluster_secret;
    if (secret.empty()) {
      KC_ASSIGN_OR_RETURN(secret, directory.LoadSecret());
    }
    beat();
    const absl::StatusOr<absl::Time> now = directory.TestWriting();
    return Probed{std::move(directory), std::move(secret),
                  now.ok() ? absl::OkStatus() : absl::UnavailableError(now.status().message()),
                  now.value_or(absl::Now()) - SteadyNow(), SteadyNow()};
  };
  KC_ASSIGN_OR_RETURN(Probed probed, calls_.Run(probe));
  const absl::MutexLock lock(&mu_);
  if (!probed.write_failure.ok()) {
    if (!probed_ || probed_->write_failure.ok()) {
      Log(LogLevel::kWarning, "{}", Message(probed.write_failure));
    }
    breaker_.RequestProbe();
  }
  probed_ = std::move(probed);
  return absl::OkStatus();
}

void DirectoryStore::ProbeUnlessDoneSince(absl::Time time) {
  const absl::MutexLock probing(&probing_mu_);
  {
    const absl::MutexLock lock(&mu_);
    if (probed_->time >= time || !breaker_.failure().ok()) return;
  }
  if (const absl::Status status = Probe(); !status.ok()) breaker_.Trip(status);
}

absl::StatusOr<DirectoryStore::Probed> DirectoryStore::Readable() {
  KC_RETURN_IF_ERROR(breaker_.AwaitFirstProbe());
  const absl::MutexLock lock(&mu_);
  if (!probed_) return absl::UnavailableError("the daemon is stopping");
  if (SteadyNow() - probed_->time > kRecheckEvery) breaker_.RequestProbe();
  return *probed_;
}

absl::StatusOr<DirectoryStore::Probed> DirectoryStore::Writable() {
  KC_ASSIGN_OR_RETURN(Probed probed, Readable());
  KC_RETURN_IF_ERROR(probed.write_failure);
  return probed;
}

absl::Status DirectoryStore::failure() const {
  KC_RETURN_IF_ERROR(breaker_.failure());
  const absl::MutexLock lock(&mu_);
  return WriteFailure();
}

absl::Status DirectoryStore::WriteFailure() const {
  if (probed_) KC_RETURN_IF_ERROR(probed_->write_failure);
  return budget_.StopsWriting(estimate_) ? sweep_failure_ : absl::OkStatus();
}

bool DirectoryStore::AwaitHealthy(absl::Duration timeout) {
  const absl::Time deadline = SteadyNow() + timeout;
  if (!breaker_.AwaitHealthy(timeout)) return false;
  ProbeUnlessDoneSince(SteadyNow() - kRecheckEvery);  // An upload is about to use the secret.
  const auto is_writable = [this] {
    mu_.AssertHeld();
    return WriteFailure().ok();
  };
  const absl::MutexLock lock(&mu_);
  return mu_.AwaitWithTimeout(absl::Condition(&is_writable), deadline - SteadyNow());
}

absl::StatusOr<std::string> DirectoryStore::Secret() {
  KC_ASSIGN_OR_RETURN(Probed probed, Readable());
  return std::move(probed.secret);
}

absl::StatusOr<bool> DirectoryStore::Download(const std::string& object, Sink take) {
  KC_ASSIGN_OR_RETURN(const Probed probed, Readable());
  std::atomic<bool>& was_absent =
      was_absent_[std::hash<std::string>()(object) % was_absent_.size()];
  Directory::ReadOptions options{
      .limit = kBytesPerCall, .revalidate = was_absent, .touch_before = probed.now() - kTouchEvery};
  while (true) {
    KC_ASSIGN_OR_RETURN(const std::optional<Directory::Part> part,
                        Call([=] { return probed.directory.Read(object, options); }));
    if (!part) {
      was_absent = true;
      return false;
    }
    KC_ASSIGN_OR_RETURN(const bool wants_more, take(part->bytes));
    options = {.offset = options.offset + part->bytes.size(), .limit = kBytesPerCall};
    if (!wants_more || part->bytes.empty() || options.offset >= part->file_size) return true;
  }
}

absl::Status DirectoryStore::Put(const std::string& object, uint64_t size, Source next) {
  if (size > budget_.max_entry_size()) {
    return absl::OutOfRangeError(
        fmt::format("it takes {}, over half of remote_max_size", FormatSize(size)));
  }
  KC_ASSIGN_OR_RETURN(const Probed probed, Writable());
  KC_RETURN_IF_ERROR(AwaitRoom());
  const std::string temporary = Directory::TemporaryName(object);
  if (absl::Status status = WriteInParts(probed.directory, temporary, object, next); !status.ok()) {
    const absl::Time failed = SteadyNow();
    Call([=] { return probed.directory.Remove(temporary); }).IgnoreError();
    // The cause may be the whole directory's: that it is full, or has been removed.
    ProbeUnlessDoneSince(failed);
    KC_ASSIGN_OR_RETURN(const Probed latest, Writable());
    return latest.secret == probed.secret ? status : absl::UnavailableError("the secret is new");
  }
  NoteWritten(probed.directory, size);
  AwaitRoom().IgnoreError();  // So that a job which waits for its uploads leaves room behind.
  return absl::OkStatus();
}

// Nothing is synced: a file that a crash has cut short fails its reader's checks.
absl::Status DirectoryStore::WriteInParts(const Directory& directory, const std::string& temporary,
                                          const std::string& object, Source next) {
  uint64_t offset = 0;
  for (bool more = true; more;) {
    std::string bytes;
    while (more && bytes.size() < kBytesPerCall) {
      KC_ASSIGN_OR_RETURN(more, next(bytes));
    }
    const uint64_t start = std::exchange(offset, offset + bytes.size());
    KC_RETURN_IF_ERROR(Call([=, bytes = std::move(bytes)] {
      KC_RETURN_IF_ERROR(start == 0 ? directory.Create(temporary, bytes).status()
                                    : directory.WriteAt(temporary, start, bytes));
      return more ? absl::OkStatus() : directory.Rename(temporary, object);
    }));
  }
  return absl::OkStatus();
}

absl::Status DirectoryStore::Delete(const std::string& object) {
  KC_ASSIGN_OR_RETURN(const Probed probed, Readable());
  return Call([=] { return probed.directory.Remove(object); });
}

absl::Status DirectoryStore::List(const std::string& prefix, Visitor visit) {
  constexpr size_t kPageSize = 1000;
  KC_ASSIGN_OR_RETURN(const Probed probed, Readable());
  KC_ASSIGN_OR_RETURN(
      std::vector<Directory::File> files,
      Call([=](const TimedCalls::Heartbeat& beat) { return probed.directory.Walk(prefix, beat); }));
  const absl::Duration to_own_clock = absl::Now() - probed.now();
  while (!files.empty()) {
    std::vector<Listed> page;
    for (; !files.empty() && page.size() < kPageSize; files.pop_back()) {
      page.push_back({std::move(files.back().name), files.back().modified + to_own_clock});
    }
    KC_RETURN_IF_ERROR(visit(page));
  }
  return absl::OkStatus();
}

// A file's time may be its writer's, so the age is mostly how long it has been seen not to change.
absl::StatusOr<std::optional<ObjectStore::Versioned>> DirectoryStore::ReadVersioned(
    const std::string& object) {
  KC_ASSIGN_OR_RETURN(const Probed probed, Readable());
  KC_ASSIGN_OR_RETURN(const std::optional<Directory::Part> part,
                      Call([=] { return probed.directory.Read(object, {.revalidate = true}); }));
  if (!part) return std::nullopt;
  const std::string version = Sha256Hex(part->bytes);
  return Versioned{
      part->bytes, version,
      std::max(TimeSeen(object, version), probed.now() - part->modified - kClockAllowance)};
}

absl::Duration DirectoryStore::TimeSeen(const std::string& object, const std::string& version) {
  const absl::Time now = SteadyNow();
  const absl::MutexLock lock(&mu_);
  Sighting& sighting = sightings_[object];
  if (sighting.version == version) return now - sighting.since;
  sighting = {version, now};
  std::erase_if(sightings_, [&](const auto& each) {
    return now - each.second.since > options_.lease_time + kClockAllowance;
  });
  return absl::ZeroDuration();
}

absl::StatusOr<std::optional<std::string>> DirectoryStore::WriteVersioned(
    const std::string& object, const std::string& text, const std::string& version) {
  KC_ASSIGN_OR_RETURN(const Probed probed, Writable());
  const absl::Time stale_before = probed.now() - options_.lease_time;
  KC_ASSIGN_OR_RETURN(const bool written, Call([=] {
                        return version.empty() ? probed.directory.Create(object, text)
                                               : ReplaceVersion(probed.directory, object, text,
                                                                version, stale_before);
                      }));
  return written ? std::optional(Sha256Hex(text)) : std::nullopt;
}

// Its writer calls this only while nobody else may take it over, so the version needs no check.
absl::Status DirectoryStore::EraseVersioned(const std::string& object, const std::string&) {
  return Delete(object);
}

// The note follows the file, so that a sweep which clears the note away has counted the file.
void DirectoryStore::NoteWritten(const Directory& directory, uint64_t size) {
  uint64_t bytes = 0;
  {
    const absl::MutexLock lock(&mu_);
    written_ += budget_.Charge(size);
    if (written_ <= noted_) return;
    bytes = written_ + budget_.Advance(written_) - noted_;
    noted_ += bytes;
  }
  const absl::StatusOr<uint64_t> estimate =
      Call([=, budget = budget_] { return budget.NoteAddition(directory, bytes); });
  const absl::MutexLock lock(&mu_);
  if (!estimate.ok()) noted_ -= bytes;
  estimate_ = estimate.value_or(estimate_ + budget_.Charge(size));
}

absl::Status DirectoryStore::AwaitRoom() {
  const auto has_room = [this] {
    mu_.AssertHeld();
    return !budget_.StopsWriting(estimate_) || closing_;
  };
  const absl::MutexLock lock(&mu_);
  if (mu_.AwaitWithTimeout(absl::Condition(&has_room), options_.timeout)) return absl::OkStatus();
  return absl::UnavailableError("the directory is over its budget until a sweep has ended");
}

void DirectoryStore::SweepWhenCalledFor() {
  constexpr absl::Duration kPauseAfterFailure = absl::Seconds(10);
  const auto has_work = [this] {
    mu_.AssertHeld();
    return budget_.CallsForSweep(estimate_) || closing_;
  };
  const absl::MutexLock lock(&mu_);
  for (mu_.Await(absl::Condition(&has_work)); !closing_; mu_.Await(absl::Condition(&has_work))) {
    const Probed probed = *probed_;
    const uint64_t written_before = written_;
    mu_.Unlock();
    const absl::Time start = SteadyNow();
    const absl::StatusOr<uint64_t> estimate =
        Call([probed, budget = budget_](const TimedCalls::Heartbeat& beat) {
          return budget.Sweep(probed.directory, probed.now(), beat);
        });
    mu_.Lock();
    if (estimate.ok()) {
      sweep_failure_ = absl::OkStatus();
      // An estimate that this process has read meanwhile may be the later one.
      estimate_ = *estimate + (written_ - written_before);
      // Should the notes be impossible to remove, sweeps must still leave the file server some
      // rest.
      if (budget_.CallsForSweep(*estimate)) {
        mu_.AwaitWithTimeout(absl::Condition(&closing_), SteadyNow() - start);
      }
    } else if (!closing_) {
      sweep_failure_ = absl::UnavailableError(fmt::format(
          "cannot sweep {}: {}", Printable(options_.directory), Message(estimate.status())));
      Log(LogLevel::kWarning, "{}", Message(sweep_failure_));
      mu_.AwaitWithTimeout(absl::Condition(&closing_), kPauseAfterFailure);
    }
  }
}

}  // namespace kerncache::remote
