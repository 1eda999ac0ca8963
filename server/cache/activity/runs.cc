#include "server/cache/activity/runs.h"

#include <algorithm>

#include "common/time.h"
#include "common/units.h"

namespace kerncache::cache {
namespace {

constexpr size_t kRunsPerUser = 200;

}  // namespace

void Run::Change(absl::FunctionRef<void(v1::Run&)> change) {
  const absl::MutexLock lock(&mu_);
  change(state_);
  changed_ = true;
}

void Run::CountHit() {
  Change([](v1::Run& run) { run.set_hits(run.hits() + 1); });
}

void Run::CountMiss() {
  Change([](v1::Run& run) { run.set_misses(run.misses() + 1); });
}

void Run::CountRejection() {
  Change([](v1::Run& run) {
    if (run.hits() > 0) run.set_hits(run.hits() - 1);
    run.set_misses(run.misses() + 1);
  });
}

void Run::CountWait() {
  Change([](v1::Run& run) { run.set_waits(run.waits() + 1); });
}

void Run::CountBypass() {
  Change([](v1::Run& run) { run.set_bypasses(run.bypasses() + 1); });
}

void Run::CountSaving(absl::Duration saved) {
  Change([&](v1::Run& run) {
    *run.mutable_saved() = ToProto(std::min(FromProto(run.saved()) + saved, kMaxDuration));
  });
}

std::shared_ptr<Run> Runs::Join(const std::string& user, const v1::RunIdentity& identity,
                                absl::Time now) {
  const absl::MutexLock lock(&mu_);
  std::deque<std::shared_ptr<Run>>& runs = by_user_[user];
  const auto found = std::find_if(runs.rbegin(), runs.rend(), [&](const auto& run) {
    return run->id() == identity.id() && run->label() == identity.label();
  });
  if (found != runs.rend()) {
    std::rotate(runs.rbegin(), found, found + 1);
  } else {
    v1::Run run;
    run.set_id(identity.id());
    run.set_label(identity.label());
    run.set_host(identity.host());
    run.set_directory(identity.directory());
    run.set_user(user);
    *run.mutable_start_time() = ToProto(now);
    *run.mutable_saved() = ToProto(absl::ZeroDuration());
    runs.push_back(std::make_shared<Run>(std::move(run)));
    if (runs.size() > kRunsPerUser) runs.pop_front();
  }
  runs.back()->Change([&](v1::Run& run) { *run.mutable_last_time() = ToProto(now); });
  return runs.back();
}

std::vector<v1::Run> Runs::Of(const std::string& user) const {
  const absl::MutexLock lock(&mu_);
  std::vector<v1::Run> states;
  const auto found = by_user_.find(user);
  if (found == by_user_.end()) return states;
  for (const std::shared_ptr<Run>& run : found->second) {
    const absl::MutexLock run_lock(&run->mu_);
    states.push_back(run->state_);
  }
  return states;
}

std::vector<std::string> Runs::users() const {
  const absl::MutexLock lock(&mu_);
  std::vector<std::string> names;
  for (const auto& [user, runs] : by_user_) names.push_back(user);
  return names;
}

void Runs::Restore(const std::string& user, const v1::Run& run) {
  const absl::MutexLock lock(&mu_);
  by_user_[user].push_back(std::make_shared<Run>(run));
}

std::set<std::string> Runs::TakeChanged() {
  const absl::MutexLock lock(&mu_);
  std::set<std::string> changed;
  for (const auto& [user, runs] : by_user_) {
    for (const std::shared_ptr<Run>& run : runs) {
      const absl::MutexLock run_lock(&run->mu_);
      if (std::exchange(run->changed_, false)) changed.insert(user);
    }
  }
  return changed;
}

}  // namespace kerncache::cache
