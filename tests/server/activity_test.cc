#include <gtest/gtest.h>

#include <filesystem>

#include "absl/strings/escaping.h"
#include "common/units.h"
#include "server/cache/activity/activity_files.h"
#include "tests/support/store_fixture.h"

namespace kerncache::cache {
namespace {

class ActivityTest : public testing::Test {
 protected:
  std::shared_ptr<cache::Run> Join(Runs& runs, const std::string& id, const std::string& label) {
    v1::RunIdentity identity;
    identity.set_id(id);
    identity.set_label(label);
    return runs.Join("alice", identity, now_ += absl::Seconds(1));
  }

  // With a field that does not compress.
  static void NoteHit(cache::Run& run, int number, size_t bytes) {
    Fields fields;
    fields["text"] = absl::BytesToHexString(RandomBytes(number, bytes));
    run.NoteHit(MakeKey(std::to_string(number)), fields);
  }

  uint64_t DiskUse() const {
    uint64_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(directory_))
      bytes += file.file_size();
    return bytes;
  }

  const StoreFixture fixture_;
  const std::filesystem::path& directory_ = fixture_.directory();
  absl::Time now_ = absl::FromUnixSeconds(1'800'000'000);
};

TEST_F(ActivityTest, ASweepPushesOutOnlyItsOwnRunsAndDetails) {
  Runs runs(directory_, {.runs = 50, .detail_bytes = 200 * kKiB});
  NoteHit(*Join(runs, "last night", "nightly"), 0, 10'000);
  for (int trial = 1; trial <= 300; ++trial) {
    NoteHit(*Join(runs, std::to_string(trial), "trial-" + std::to_string(trial)), trial, 10'000);
    runs.Maintain();
    ASSERT_LE(DiskUse(), 200 * kKiB);
  }
  const std::vector<v1::Run> kept = runs.Of("alice");
  ASSERT_EQ(kept.size(), 50);
  EXPECT_EQ(kept[0].id(), "last night");
  EXPECT_EQ(kept[1].id(), "252");
  EXPECT_EQ(runs.DetailsOf(kept.front()).lookups_size(), 1);
  EXPECT_EQ(runs.DetailsOf(kept.back()).lookups_size(), 1);
  EXPECT_TRUE(runs.DetailsOf(kept[1]).is_partial());
}

TEST_F(ActivityTest, OneRunsDetailsAreBounded) {
  Runs runs(directory_, {});
  const std::shared_ptr<cache::Run> run = Join(runs, "id", "job");
  for (int number = 0; number < 60'000; ++number) {
    NoteHit(*run, number, number < 200 ? 20'000 : 0);
    if (number % 5000 == 0) runs.Maintain();
  }
  runs.Settle("alice");
  EXPECT_EQ(run->summary().hits(), 60'000);
  EXPECT_TRUE(runs.DetailsOf(run->summary()).is_partial());
  EXPECT_LT(DiskUse(), 3 * kMiB);
}

TEST_F(ActivityTest, CountersAreKeptByTheHourAcrossRestarts) {
  const auto hits_since = [](const ActivityFiles& files, absl::Time time) {
    uint64_t hits = 0;
    for (const CounterHistory::Hour& hour : files.counter_history().Since(time)) {
      for (const Counters::Reading& reading : hour.added) hits += reading[Counter::kHits];
    }
    return hits;
  };
  // Each day's process counts one hit in each of two hours.
  for (uint64_t day = 1; day <= 100; ++day, now_ += absl::Hours(23)) {
    Counters counters;
    Runs runs(directory_ / "runs", {});
    MissHistory history;
    ActivityFiles files(directory_, now_, &counters, &runs, &history);
    counters.For(MakeKey("a")).Add(Counter::kHits);
    ASSERT_EQ(files.Save(now_ += absl::Hours(1)), absl::OkStatus());
    counters.For(MakeKey("a")).Add(Counter::kHits);
    ASSERT_EQ(files.Save(now_), absl::OkStatus());
    EXPECT_EQ(hits_since(files, now_), 1);
    EXPECT_EQ(hits_since(files, now_ - absl::Hours(6 * 24 + 2)), 2 * std::min<uint64_t>(day, 7));
    EXPECT_LE(hits_since(files, absl::UnixEpoch()), 2 * 91);
  }
}

}  // namespace
}  // namespace kerncache::cache
