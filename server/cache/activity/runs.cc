#include "server/cache/activity/runs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/sha256.h"
#include "common/time.h"
#include "common/units.h"
#include "server/cache/activity/details_file.h"

namespace kerncache::cache {
namespace {

constexpr uint64_t kDiskBlock = 4 * kKiB;
constexpr int kSecondsBeforeRest = 600;
constexpr size_t kMaxActiveRunsPerUser = 1000;

std::string FamilyOf(std::string label) {
  std::erase_if(label, absl::ascii_isdigit);
  return label;
}

}  // namespace

void Runs::Restore(const std::string& user, const v1::Run& summary) {
  const Name name(summary.id(), summary.label());
  const absl::MutexLock lock(&mu_);
  if (Find(user, name) != nullptr) return;
  Add(user, summary);
  if (struct stat status{}; stat(PathOf(user, name).c_str(), &status) == 0) {
    SetFileSize(users_[user], name, status.st_size);
  }
}

void Runs::RemoveStrayFiles() {
  const absl::MutexLock lock(&mu_);
  std::set<std::filesystem::path> known;
  for (const auto& [user, owner] : users_) {
    for (const auto& [name, place] : owner.by_name) known.insert(PathOf(user, name));
  }
  std::error_code ignored;
  for (const std::filesystem::path& path :
       std::filesystem::directory_iterator(directory_, ignored)) {
    if (!known.contains(path)) unlink(path.c_str());
  }
}

std::shared_ptr<Run> Runs::Join(const std::string& user, const v1::RunIdentity& identity,
                                absl::Time now) {
  const Name name(identity.id(), identity.label());
  const absl::MutexLock lock(&mu_);
  if (Find(user, name) == nullptr) {
    v1::Run summary;
    summary.set_id(identity.id());
    summary.set_label(identity.label());
    summary.set_host(identity.host());
    summary.set_directory(identity.directory());
    summary.set_user(user);
    *summary.mutable_start_time() = ToProto(now);
    Add(user, std::move(summary));
  }
  User& owner = users_[user];
  const auto [family, kept] = owner.by_name[name];
  family->runs.splice(family->runs.end(), family->runs, kept);
  owner.active.insert(name);
  changed_.insert(user);
  kept->quiet_seconds = 0;
  kept->run->NoteCall(now);
  return kept->run;
}

void Runs::Add(const std::string& user, v1::Run summary) {
  User& owner = users_[user];
  if (owner.by_name.size() >= limits_.runs) {
    // Of labels that have as many, the one that called longest ago.
    const auto largest = std::ranges::max_element(owner.families, {}, [](const auto& each) {
      const std::list<Kept>& runs = each.second.runs;
      return std::pair(runs.size(), absl::UnixEpoch() - runs.front().run->last_call());
    });
    const Run& oldest = *largest->second.runs.front().run;
    const Name name(oldest.id(), oldest.label());
    SetFileSize(owner, name, 0);
    unwanted_files_.push_back(PathOf(user, name));
    owner.by_name.erase(name);
    owner.active.erase(name);
    largest->second.runs.pop_front();
    if (largest->second.runs.empty()) owner.families.erase(largest);
  }
  Name name(summary.id(), summary.label());
  Family& family = owner.families[FamilyOf(name.second)];
  family.runs.push_back({std::make_shared<Run>(std::move(summary), owner.held)});
  owner.by_name[std::move(name)] = {&family, std::prev(family.runs.end())};
}

Runs::Kept* Runs::Find(const std::string& user, const Name& name) {
  const auto owner = users_.find(user);
  if (owner == users_.end()) return nullptr;
  const auto found = owner->second.by_name.find(name);
  return found == owner->second.by_name.end() ? nullptr : &*found->second.second;
}

std::vector<v1::Run> Runs::Of(const std::string& user, const std::string& label,
                              const std::string& id) const {
  std::vector<std::shared_ptr<Run>> runs;
  if (const absl::MutexLock lock(&mu_); users_.contains(user)) {
    for (const auto& [name, place] : users_.at(user).by_name) {
      if ((id.empty() || name.first == id) && (label.empty() || name.second == label)) {
        runs.push_back(place.second->run);
      }
    }
  }
  std::vector<v1::Run> summaries;
  for (const std::shared_ptr<Run>& run : runs) summaries.push_back(run->summary());
  std::ranges::sort(summaries, {}, [](const v1::Run& run) { return FromProto(run.start_time()); });
  return summaries;
}

std::vector<std::string> Runs::users() const {
  const absl::MutexLock lock(&mu_);
  std::vector<std::string> names;
  for (const auto& [user, owner] : users_) names.push_back(user);
  return names;
}

RunDetails Runs::DetailsOf(const v1::Run& summary) {
  RunDetails details = ReadDetails(PathOf(summary.user(), {summary.id(), summary.label()}));
  const bool has_any = summary.hits() + summary.misses() + summary.bypasses() > 0;
  if (has_any && details.lookups().empty()) details.set_is_partial(true);
  return details;
}

void Runs::Settle(const std::string& user) { WriteDetails(user, /*at_once=*/true); }

void Runs::Maintain() {
  for (const std::string& user : users()) WriteDetails(user, /*at_once=*/false);
}

void Runs::WriteDetails(const std::string& user, bool at_once) {
  const absl::MutexLock files_lock(&files_mu_);
  std::vector<std::filesystem::path> unwanted;
  std::vector<std::shared_ptr<Run>> active;
  if (const absl::MutexLock lock(&mu_); users_.contains(user)) {
    unwanted = std::exchange(unwanted_files_, {});
    for (const Name& name : users_[user].active) active.push_back(Find(user, name)->run);
  }
  for (const std::filesystem::path& path : unwanted) unlink(path.c_str());

  for (const std::shared_ptr<Run>& run : active) {
    const Name name(run->id(), run->label());
    const RunDetails added = run->TakeDetails();
    std::optional<uint64_t> size;
    if (added.ByteSizeLong() > 0) {
      mkdir(directory_.parent_path().c_str(), 0700);
      mkdir(directory_.c_str(), 0700);
      size = AppendDetails(PathOf(user, name), added);
    }
    {
      const absl::MutexLock lock(&mu_);
      Kept* const kept = Find(user, name);
      if (kept == nullptr) continue;  // Its file is among the unwanted ones.
      if (size) SetFileSize(users_[user], name, *size);
      kept->has_stale_times |= !added.spans().empty();
      // A call changes the counts after it has joined, and so perhaps after the last save.
      if (kept->quiet_seconds == 0) changed_.insert(user);
      if (!at_once) ++kept->quiet_seconds;
      const int rest_after = active.size() > kMaxActiveRunsPerUser ? 2 : kSecondsBeforeRest;
      if (kept->quiet_seconds > rest_after && !kept->has_stale_times && run->Rest()) {
        users_[user].active.erase(name);
      }
      if (!kept->has_stale_times || (size && !at_once)) continue;
      kept->has_stale_times = false;
    }
    run->SetTimes(ReadDetails(PathOf(user, name)));
    const absl::MutexLock lock(&mu_);
    changed_.insert(user);
  }
  const absl::MutexLock lock(&mu_);
  if (users_.contains(user)) TrimFiles(user);
}

void Runs::SetFileSize(User& owner, const Name& name, uint64_t size) {
  const auto [family, kept] = owner.by_name[name];
  const uint64_t bytes = (size + kDiskBlock - 1) / kDiskBlock * kDiskBlock;
  const uint64_t before = std::exchange(kept->file_bytes, bytes);
  family->file_bytes += bytes - before;
  owner.file_bytes += bytes - before;
}

void Runs::TrimFiles(const std::string& user) {
  User& owner = users_[user];
  while (owner.file_bytes > limits_.detail_bytes) {
    const auto largest = std::ranges::max_element(
        owner.families, {}, [](const auto& each) { return each.second.file_bytes; });
    const Run& oldest = *std::ranges::find_if(largest->second.runs, &Kept::file_bytes)->run;
    const Name name(oldest.id(), oldest.label());
    SetFileSize(owner, name, 0);
    unlink(PathOf(user, name).c_str());
  }
}

std::set<std::string> Runs::TakeChanged() {
  const absl::MutexLock lock(&mu_);
  return std::exchange(changed_, {});
}

std::filesystem::path Runs::PathOf(const std::string& user, const Name& name) const {
  return directory_ / Sha256Hex(user + '\0' + name.first + '\0' + name.second).substr(0, 32);
}

}  // namespace kerncache::cache
