// Each file is the SHA-256 of a message, and then the message: a v1::Stats in `counters`, a
// CounterHours in `hours`, and a UserActivity in the others.

#include "server/cache/activity/activity_files.h"

#include <sys/stat.h>

#include <fstream>
#include <iterator>

#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/time.h"

namespace kerncache::cache {
namespace {

constexpr char kCountersFile[] = "counters";
constexpr char kHoursFile[] = "hours";
constexpr char kTemporaryFile[] = "draft";
constexpr size_t kDigestSize = 32;
constexpr size_t kMaxSavedMissBytes = 4 * kMiB;
constexpr size_t kSavedBytesPerCall = 256 * kKiB;

bool ReadChecked(const std::filesystem::path& path, google::protobuf::Message& message) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const std::string body = bytes.substr(std::min(kDigestSize, bytes.size()));
  if (bytes.starts_with(Sha256(body)) && message.ParseFromString(body)) return true;
  Log(LogLevel::kWarning, "dropped the statistics in {}, which is damaged", path.string());
  unlink(path.c_str());
  return false;
}

}  // namespace

ActivityFiles::ActivityFiles(std::filesystem::path directory, absl::Time now, Counters* counters,
                             Runs* runs, MissHistory* history)
    : directory_(std::move(directory)),
      counters_(*counters),
      runs_(*runs),
      history_(*history),
      count_start_(now) {
  CounterHours hours;
  std::error_code ignored;
  for (const std::filesystem::path& path :
       std::filesystem::directory_iterator(directory_, ignored)) {
    if (path.filename() == kTemporaryFile || !std::filesystem::is_regular_file(path, ignored))
      continue;
    if (path.filename() == kCountersFile) {
      v1::Stats stats;
      if (!ReadChecked(path, stats)) continue;
      count_start_ = FromProto(stats.count_start_time());
      for (const v1::Stats::Activity& activity : stats.activity()) counters_.Restore(activity);
    } else if (path.filename() == kHoursFile) {
      ReadChecked(path, hours);
    } else if (UserActivity activity; ReadChecked(path, activity)) {
      for (const v1::Run& run : activity.runs()) runs_.Restore(activity.user(), run);
      for (const Miss& miss : activity.misses()) history_.AddMiss(activity.user(), miss);
    }
  }
  counter_history_.emplace(counters, now);
  if (hours.has_base()) counter_history_->Restore(hours);
  counter_history_->Advance(now);
  runs_.RemoveStrayFiles();
  saved_counters_ = counters_.Read();
  history_.TakeChanged();
}

absl::Status ActivityFiles::SaveIfDue(absl::Time now) {
  if (calls_to_skip_ == 0) return Save(now);
  --calls_to_skip_;
  return absl::OkStatus();
}

absl::Status ActivityFiles::Save(absl::Time now) {
  has_unsaved_hours_ |= counter_history_->Advance(now);
  KC_RETURN_IF_ERROR(SaveCounters());
  unsaved_users_.merge(runs_.TakeChanged());
  unsaved_users_.merge(history_.TakeChanged());
  while (!unsaved_users_.empty()) {
    KC_RETURN_IF_ERROR(SaveUser(*unsaved_users_.begin()));
    unsaved_users_.erase(unsaved_users_.begin());
  }
  return absl::OkStatus();
}

absl::Status ActivityFiles::SaveCounters() {
  std::vector<Counters::Reading> readings = counters_.Read();
  if (readings == saved_counters_) return absl::OkStatus();
  // Until a counter changes, the saved hours give the same history when they are read.
  if (has_unsaved_hours_) {
    KC_RETURN_IF_ERROR(Write(kHoursFile, counter_history_->ToSaved().SerializeAsString()));
    has_unsaved_hours_ = false;
  }
  KC_RETURN_IF_ERROR(Write(kCountersFile, ToStats(readings, count_start_).SerializeAsString()));
  saved_counters_ = std::move(readings);
  return absl::OkStatus();
}

absl::Status ActivityFiles::SaveUser(const std::string& user) {
  UserActivity activity;
  activity.set_user(user);
  for (v1::Run& run : runs_.Of(user)) *activity.add_runs() = std::move(run);
  std::vector<Miss> misses = history_.MissesOf(user);
  auto first = misses.end();
  for (size_t bytes = 0; first != misses.begin() && bytes < kMaxSavedMissBytes;) {
    bytes += (--first)->ByteSizeLong();
  }
  for (; first != misses.end(); ++first) *activity.add_misses() = std::move(*first);
  return Write("user-" + Sha256Hex(user).substr(0, 32), activity.SerializeAsString());
}

absl::Status ActivityFiles::Write(const std::string& name, const std::string& bytes) {
  mkdir(directory_.c_str(), 0700);
  std::ofstream temporary(directory_ / kTemporaryFile, std::ios::binary);
  temporary << Sha256(bytes) << bytes;
  temporary.close();
  if (!temporary ||
      rename((directory_ / kTemporaryFile).c_str(), (directory_ / name).c_str()) != 0) {
    return ErrnoError("cannot write to " + directory_.string());
  }
  calls_to_skip_ += static_cast<int>(bytes.size() / kSavedBytesPerCall);
  return absl::OkStatus();
}

}  // namespace kerncache::cache
