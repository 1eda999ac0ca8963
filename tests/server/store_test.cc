#include "server/store/store.h"

#include <map>

#include "common/status.h"
#include "common/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/store_fixture.h"

namespace kerncache::store {
namespace {

class StoreTest : public ::testing::Test, public StoreFixture {
 protected:
  void Open(uint64_t max_size) {
    store_.reset();
    Store::Options options = Options(max_size);
    options.on_removal = [this](const v1::Key& key, Removal why) {
      if (why != Removal::kDeleted) removed_.push_back(key.namespace_() + "/" + key.name());
    };
    store_ = Store::Open(options).value();
  }

  // Appends in pieces of `step`, which need not fit the chunks.
  absl::Status Put(const v1::Key& key, std::string_view bytes, v1::PutHeader header = {},
                   size_t step = kMiB) {
    *header.mutable_key() = key;
    header.add_files()->set_size(bytes.size());
    KC_ASSIGN_OR_RETURN(Upload upload, store_->BeginUpload(header, "writer"));
    for (size_t start = 0; start < bytes.size(); start += step) {
      KC_RETURN_IF_ERROR(upload.Append(bytes.substr(start, step)));
    }
    return std::move(upload).Commit().status();
  }

  // Stores a tenth of a MiB, less a little for the record.
  void PutTenth(const std::string& name, const std::string& space = "alice",
                const v1::PutHeader& header = {}) {
    ASSERT_EQ(Put(MakeKey(name, space), RandomBytes(++seed_, 102'000), header), absl::OkStatus());
  }

  std::optional<std::string> Get(const v1::Key& key) {
    std::optional<Reader> reader = store_->Read(key).value();
    if (!reader) return std::nullopt;
    std::string bytes;
    while (!reader->done()) bytes += *reader->Next().value();
    return bytes;
  }

  std::unique_ptr<Store> store_;
  std::vector<std::string> removed_;
  uint64_t seed_ = 0;
};

TEST_F(StoreTest, RandomOperationsAgreeWithAModelAcrossRestarts) {
  constexpr uint64_t kBudget = 12 * kMiB;
  constexpr size_t kSizes[] = {0, 1, 1024, 1025, 40'000, 40'000, 300'000, kMiB, kMiB + 1};
  struct Modelled {
    std::string bytes;
    absl::Time expiry;
  };
  std::map<std::string, Modelled> model;  // By "namespace/name".
  std::mt19937 random(0);
  int evictions = 0;

  Open(kBudget);
  const int steps = std::getenv("LONG_TESTS") != nullptr ? 100'000 : 3000;
  for (int step = 0; step < steps; ++step) {
    const v1::Key key = MakeKey(std::to_string(random() % 60), random() % 2 ? "alice" : "bob");
    const std::string id = key.namespace_() + "/" + key.name();
    const unsigned choice = random() % 200;
    if (choice < 80) {
      // Few seeds, so that entries often share their chunks.
      const std::string bytes = RandomBytes(random() % 20, kSizes[random() % std::size(kSizes)]);
      v1::PutHeader header;
      const absl::Duration lifetime = choice < 8 ? absl::Seconds(90) : absl::Hours(1e4);
      *header.mutable_lifetime() = ToProto(lifetime);
      ASSERT_EQ(Put(key, bytes, header, 1000 + random() % (2 * kMiB)), absl::OkStatus());
      evictions += removed_.size();
      for (const std::string& gone : std::exchange(removed_, {})) ASSERT_EQ(model.erase(gone), 1);
      model[id] = {bytes, store_->now() + lifetime};
      continue;
    }

    const bool expected = model.contains(id) && store_->now() < model[id].expiry;
    if (choice < 170) {
      ASSERT_TRUE(Get(key) == (expected ? std::optional(model[id].bytes) : std::nullopt)) << step;
    } else if (choice < 185) {
      ASSERT_EQ(store_->Delete(key).value(), expected);
      if (expected) model.erase(id);
    } else if (choice < 199) {
      Advance(absl::Minutes(1));
      ASSERT_EQ(store_->Maintain(), absl::OkStatus());
      for (const std::string& gone : std::exchange(removed_, {})) {
        ASSERT_LE(model.extract(gone).mapped().expiry, store_->now());
      }
      ASSERT_EQ(store_->Scan("", "", 1000)->entries.size(), model.size());
    } else {
      const UsageMap before = store_->usage();
      Open(kBudget);
      for (const auto& [space, usage] : before) ASSERT_EQ(store_->usage()[space].used, usage.used);
    }
    ASSERT_LE(store_->usage()["alice"].used + store_->usage()["bob"].used, kBudget);
  }
  EXPECT_GT(evictions, 10);
}

TEST_F(StoreTest, ARestartFindsEachOfSeveralMiBOfRecords) {
  constexpr int kEntries = 5000;
  Open(100 * kMiB);
  for (int i = 0; i < kEntries; ++i) {
    ASSERT_EQ(Put(MakeKey(std::to_string(i)), RandomBytes(i, 500 + i % 500)), absl::OkStatus());
  }
  Open(100 * kMiB);
  EXPECT_EQ(store_->usage()["alice"].entries, kEntries);
  for (int i = 0; i < kEntries; ++i) {
    ASSERT_TRUE(Get(MakeKey(std::to_string(i))) == RandomBytes(i, 500 + i % 500)) << i;
  }
}

TEST_F(StoreTest, ANewValueStartsWithoutHits) {
  Open(kMiB);
  PutTenth("a");
  Get(MakeKey("a"));
  ASSERT_EQ(store_->Scan("", "", 1)->entries.front().hits(), 1);
  PutTenth("a");
  EXPECT_EQ(store_->Scan("", "", 1)->entries.front().hits(), 0);
}

TEST_F(StoreTest, EvictsByRecencyAndCostEvenAfterARestart) {
  Open(kMiB);
  v1::PutHeader costly, pinned;
  *costly.mutable_cost() = ToProto(absl::Seconds(10));
  pinned.set_pinned(true);
  PutTenth("pinned", "alice", pinned);
  PutTenth("costly", "alice", costly);
  for (int i = 0; i < 8; ++i) PutTenth(std::to_string(i));
  Get(MakeKey("0"));
  Open(kMiB);
  Get(MakeKey("2"));
  for (int i = 8; i < 11; ++i) PutTenth(std::to_string(i));
  EXPECT_THAT(removed_, testing::ElementsAre("alice/1", "alice/3", "alice/4"));

  Advance(absl::Minutes(11));  // More than what ten seconds of work earn.
  for (int i = 11; i < 20; ++i) PutTenth(std::to_string(i));
  EXPECT_EQ(removed_.back(), "alice/costly");
  EXPECT_TRUE(Get(MakeKey("pinned")));
}

TEST_F(StoreTest, EvictsFromTheNamespaceFurthestOverItsShare) {
  Open(kMiB);
  v1::PutHeader boastful;
  *boastful.mutable_cost() = ToProto(absl::Hours(1000));
  for (int i = 0; i < 3; ++i) PutTenth(std::to_string(i), "alice");
  for (int i = 0; i < 50; ++i) PutTenth(std::to_string(i), "bob", boastful);
  EXPECT_EQ(store_->usage()["alice"].entries, 3);
  EXPECT_EQ(store_->usage()["bob"].entries, 7);
  for (int i = 3; i < 50; ++i) PutTenth(std::to_string(i), "alice");
  EXPECT_EQ(store_->usage()["alice"].entries, 5);
  EXPECT_EQ(store_->usage()["bob"].entries, 5);
}

TEST_F(StoreTest, PinsAreLimitedAndOutliveAPut) {
  Open(kMiB);
  for (const char* name : {"a", "b", "c"}) PutTenth(name);
  EXPECT_TRUE(store_->SetPinned(MakeKey("a"), true).ok());
  EXPECT_TRUE(store_->SetPinned(MakeKey("b"), true).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(store_->SetPinned(MakeKey("c"), true).status()));
  PutTenth("a");
  EXPECT_TRUE(store_->Peek(MakeKey("a")).value()->entry().pinned());
}

TEST_F(StoreTest, AllPinsTogetherLeaveHalfOfTheBudget) {
  Open(kMiB);
  v1::PutHeader pinned;
  pinned.set_pinned(true);
  for (const char* space : {"a", "b", "c", "d", "e"}) PutTenth("x", space, pinned);
  EXPECT_TRUE(absl::IsResourceExhausted(Put(MakeKey("x", "f"), RandomBytes(0, 100'000), pinned)));
}

TEST_F(StoreTest, WhatOthersHoldOntoCostsASmallNamespaceNothing) {
  Open(32 * kMiB);
  PutTenth("kept");
  v1::PutHeader header;
  *header.mutable_key() = MakeKey("stalled", "bob");
  header.add_files()->set_size(16 * kMiB);
  Upload first = store_->BeginUpload(header, "bob").value();
  Upload second = store_->BeginUpload(header, "bob").value();
  ASSERT_TRUE(first.Append(RandomBytes(100, 16 * kMiB)).ok());
  ASSERT_TRUE(second.Append(RandomBytes(101, 15 * kMiB)).ok());
  EXPECT_EQ(Put(MakeKey("new"), RandomBytes(102, 3 * kMiB)), absl::OkStatus());
  store_->SetBudget({.max_size = 12 * kMiB});
  EXPECT_EQ(store_->Maintain(), absl::OkStatus());
  EXPECT_THAT(removed_, testing::ElementsAre());
}

TEST_F(StoreTest, AValueThatOnlyJustCannotFitEvictsNothing) {
  Open(2 * kMiB);
  PutTenth("kept");
  EXPECT_TRUE(absl::IsResourceExhausted(Put(MakeKey("a"), RandomBytes(0, 2 * kMiB))));
  EXPECT_THAT(removed_, testing::ElementsAre());
}

TEST_F(StoreTest, PastTheIndexsShareNewEntriesEvictOldOnesButAStartEvictsNone) {
  auto open = [&](uint64_t index_size) {
    store_.reset();
    Store::Options options = Options(kGiB);
    options.index_size = index_size;
    store_ = Store::Open(options).value();
  };
  auto fill = [&](const std::string& space, int first, int count) {
    for (int i = first; i < first + count; ++i) {
      ASSERT_EQ(Put(MakeKey(std::to_string(i), space), "x"), absl::OkStatus());
    }
  };
  open(100 * kKiB);
  fill("alice", 1000, 100);
  fill("bob", 1000, 1);
  ASSERT_TRUE(store_->SetPinned(MakeKey("1000", "bob"), true).ok());
  fill("bob", 1001, 2000);
  EXPECT_LE(TotalMemory(store_->usage()), 100 * kKiB);
  EXPECT_EQ(store_->usage()["alice"].entries, 100);
  EXPECT_TRUE(Get(MakeKey("1000", "bob")) && Get(MakeKey("3000", "bob")));
  EXPECT_FALSE(Get(MakeKey("1001", "bob")));

  const uint64_t entries = store_->usage()["bob"].entries;
  open(10 * kKiB);
  ASSERT_EQ(store_->Maintain(), absl::OkStatus());
  EXPECT_EQ(store_->usage()["bob"].entries, entries);
  fill("bob", 4000, 50);
  EXPECT_EQ(store_->usage()["bob"].entries, entries);
}

TEST_F(StoreTest, NamespacesShareNoChunks) {
  Open(kGiB);
  const std::string bytes = RandomBytes(0, 50'000);
  for (const char* space : {"alice", "bob"}) ASSERT_TRUE(Put(MakeKey("a", space), bytes).ok());
  EXPECT_GT(store_->usage()["alice"].used, bytes.size());
  EXPECT_GT(store_->usage()["bob"].used, bytes.size());
}

TEST_F(StoreTest, DeletedSpaceReturnsToTheDiskButNotFromUnderAReader) {
  Open(kGiB);
  for (int i = 0; i < 40; ++i)
    ASSERT_TRUE(Put(MakeKey(std::to_string(i)), RandomBytes(i, kMiB)).ok());
  Open(kGiB);
  Reader reader = *store_->Read(MakeKey("7")).value();
  for (int i = 0; i < 40; ++i) ASSERT_TRUE(store_->Delete(MakeKey(std::to_string(i))).value());
  ASSERT_EQ(store_->Maintain(), absl::OkStatus());
  EXPECT_TRUE(*reader.Next().value() == RandomBytes(7, kMiB));
  EXPECT_LT(store_->directory().DatabaseSize(), 20 * kMiB);
}

}  // namespace
}  // namespace kerncache::store
