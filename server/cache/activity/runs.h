// Each user's latest runs: their summaries in memory, and their details in a file for each.
//
// A sweep must not push out last night's job. So when a user has too many runs, or too many bytes
// of details, the label that has the most gives up its oldest. Labels that differ only in their
// numbers count as one for that.

#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_RUNS_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_RUNS_H_

#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/cache/activity/run.h"

namespace kerncache::cache {

// Thread-safe.
class Runs {
 public:
  struct Limits {  // For each user.
    size_t runs = 10'000;
    uint64_t detail_bytes = uint64_t{64} << 20;
  };

  // Keeps the details in `directory`.
  Runs(std::filesystem::path directory, Limits limits)
      : directory_(std::move(directory)), limits_(limits) {}

  // Takes what Of returned to an earlier process. Call RemoveStrayFiles after the last.
  void Restore(const std::string& user, const v1::Run& summary);
  void RemoveStrayFiles();

  // Returns the run that a call belongs to, which begins with its first call.
  std::shared_ptr<Run> Join(const std::string& user, const v1::RunIdentity& identity,
                            absl::Time now);

  // The one that started first comes first. An empty label or id matches all.
  std::vector<v1::Run> Of(const std::string& user, const std::string& label = "",
                          const std::string& id = "") const;
  std::vector<std::string> users() const;

  RunDetails DetailsOf(const v1::Run& summary);

  // Writes the details that have come for a user's runs, and brings their times up to date.
  void Settle(const std::string& user);

  // Call about once a second. Writes all details, and settles the runs that have had no new ones.
  void Maintain();

  // The users whose runs have changed since the last call.
  std::set<std::string> TakeChanged();

 private:
  using Name = std::pair<std::string, std::string>;  // An id and a label.

  struct Kept {
    std::shared_ptr<Run> run;
    uint64_t file_bytes = 0;  // As the disk counts them.
    bool has_stale_times = false;
    int quiet_seconds = 0;
  };

  // The runs whose labels differ only in their numbers. The one that called last is at the back.
  struct Family {
    std::list<Kept> runs;
    uint64_t file_bytes = 0;
  };

  struct User {
    Run::HeldBytes held = std::make_shared<std::atomic<size_t>>();
    std::map<std::string, Family> families;
    absl::flat_hash_map<Name, std::pair<Family*, std::list<Kept>::iterator>> by_name;
    std::set<Name> active;  // Those that have not been told to rest.
    uint64_t file_bytes = 0;
  };

  std::filesystem::path PathOf(const std::string& user, const Name& name) const;
  void Add(const std::string& user, v1::Run summary) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  Kept* Find(const std::string& user, const Name& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void SetFileSize(User& owner, const Name& name, uint64_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void TrimFiles(const std::string& user) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // With `at_once`, the times are brought up to date even for runs that are busy.
  void WriteDetails(const std::string& user, bool at_once) ABSL_LOCKS_EXCLUDED(files_mu_, mu_);

  const std::filesystem::path directory_;
  const Limits limits_;
  // Held while files are written, so that calls need not wait for the disk.
  absl::Mutex files_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  mutable absl::Mutex mu_;
  std::map<std::string, User> users_ ABSL_GUARDED_BY(mu_);
  std::set<std::string> changed_ ABSL_GUARDED_BY(mu_);
  std::vector<std::filesystem::path> unwanted_files_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_RUNS_H_
