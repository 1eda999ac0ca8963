// The store under bad bits, power cuts and I/O errors. LONG_TESTS=1 runs the long forms.

#include <map>
#include <set>

#include "common/log.h"
#include "common/status.h"
#include "fmt/core.h"
#include "gtest/gtest.h"
#include "server/store/store.h"
#include "tests/support/faulty_disk.h"
#include "tests/support/store_fixture.h"

namespace kerncache::store {
namespace {

namespace fs = std::filesystem;

const bool kLong = std::getenv("LONG_TESTS") != nullptr;

// A value is named by its seed, and 0 stands for none. Some are kept in chunks, and some compress.
std::string ValueOf(uint64_t seed) {
  constexpr size_t kSizes[] = {30, 200, 200, 200, 900, 2500};
  const std::string noise = RandomBytes(seed, kSizes[seed % std::size(kSizes)]);
  return fmt::format("{} {}{}", seed, noise, std::string(seed % 5 == 0 ? 300 : 0, 'x'));
}

class DamageTest : public ::testing::Test, public StoreFixture {
 protected:
  DamageTest() { SetLogLevel(LogLevel::kError); }
  ~DamageTest() override { SetLogLevel(LogLevel::kInfo); }

  absl::Status Open() {
    store_.reset();
    Store::Options options = Options(kGiB);
    options.directory = data_;
    options.memory_size = 0;
    options.disk = Disk(disk_);
    KC_ASSIGN_OR_RETURN(store_, Store::Open(options));
    return absl::OkStatus();
  }

  // Stores a value, or deletes it for seed 0.
  absl::Status Set(int number, uint64_t seed) {
    v1::PutHeader header;
    *header.mutable_key() = MakeKey(std::to_string(number));
    if (seed == 0) return store_->Delete(header.key()).status();
    const std::string bytes = ValueOf(seed);
    header.add_files()->set_size(bytes.size());
    header.set_pinned(number % 50 == 0);
    KC_ASSIGN_OR_RETURN(Upload upload, store_->BeginUpload(header, "writer"));
    KC_RETURN_IF_ERROR(upload.Append(bytes));
    return std::move(upload).Commit().status();
  }

  // Returns the seed of the value that is served, which must be whole and have kept its pin.
  uint64_t Served(int number) {
    std::optional<Reader> reader =
        store_->Read(MakeKey(std::to_string(number))).value_or(std::nullopt);
    if (!reader) return 0;
    const Bytes bytes = reader->Next().value_or(nullptr);
    if (bytes == nullptr) return 0;
    const uint64_t seed = std::stoull(*bytes);
    EXPECT_TRUE(*bytes == ValueOf(seed));
    EXPECT_EQ(reader->entry().pinned(), number % 50 == 0);
    return seed;
  }

  // Leaves in `sound_` what a killed daemon would: old and current versions of the entries, and
  // deletions, spread over several tables and a log. Returns the current seeds.
  std::vector<uint64_t> Populate(int entries) {
    std::vector<uint64_t> seeds(entries + entries / 10);
    for (int round = 0; round < 3; ++round) {
      EXPECT_EQ(Open(), absl::OkStatus());
      for (int number = 0; number < std::ssize(seeds); ++number) {
        const bool is_deleted = number % 11 == 10 && round == 1 + number % 2;
        if (round > 0 && !is_deleted && (number % 11 == 10 || random_() % 3 != 0)) continue;
        EXPECT_EQ(Set(number, seeds[number] = is_deleted ? 0 : ++last_seed_), absl::OkStatus());
        if (number % 4 == 0) Served(number);
      }
    }
    // Nothing is being compacted once two copies agree.
    for (uint64_t size = 0, before = 1; size != before; absl::SleepFor(absl::Milliseconds(50))) {
      std::error_code error;
      fs::remove_all(sound_);
      fs::copy(data_, sound_, fs::copy_options::recursive, error);
      before = std::exchange(size, error ? size + 1 : store_->directory().DatabaseSize());
    }
    fs::remove(sound_ / "ballast");
    return seeds;
  }

  void Restore() {
    store_.reset();
    fs::remove_all(data_);
    fs::copy(sound_, data_, fs::copy_options::recursive);
  }

  // Every file that is ever read.
  std::vector<fs::path> Files() const {
    std::set<fs::path> files;
    for (const fs::path& file : fs::recursive_directory_iterator(data_)) {
      if (fs::is_regular_file(file) && !fs::is_empty(file) && file.stem().stem() != "LOG") {
        files.insert(file);
      }
    }
    return {files.begin(), files.end()};
  }

  static void Flip(const fs::path& file, uint64_t bit) {
    std::string bytes = FileBytes(file);
    bytes[bit / 8] ^= 1 << bit % 8;
    std::ofstream(file) << bytes;
  }

  // Returns how many entries are missing. None may have another value.
  int CountLost(const std::vector<uint64_t>& seeds) {
    int lost = 0;
    for (int number = 0; number < std::ssize(seeds); ++number) {
      const uint64_t served = Served(number);
      EXPECT_TRUE(served == seeds[number] || served == 0) << "entry " << number << " is stale";
      lost += served != seeds[number];
    }
    return lost;
  }

  const fs::path data_ = directory() / "data";
  const fs::path sound_ = directory() / "sound";
  const std::shared_ptr<FaultyDisk> disk_ = std::make_shared<FaultyDisk>();
  std::unique_ptr<Store> store_;
  std::mt19937 random_{0};
  uint64_t last_seed_ = 0;
};

TEST_F(DamageTest, ABadBitCostsItsBlockAndBringsNothingBack) {
  const int entries = kLong ? 20'000 : 1500, flips = kLong ? 1000 : 45;
  const std::vector<uint64_t> seeds = Populate(entries);
  std::map<int, int> flips_by_loss;
  for (int flip = 0; flip < flips && !HasFailure(); ++flip) {
    Restore();
    // Each file as often as any other, and a third of the time near its end, where its index is.
    const std::vector<fs::path> files = Files();
    const fs::path& file = files[flip % files.size()];
    const uint64_t bits = 8 * fs::file_size(file);
    const uint64_t bit = bits - 1 - random_() % (random_() % 3 == 0 ? 1 + bits / 50 : bits);
    SCOPED_TRACE(fmt::format("bit {} of {} in {}", bit, bits, file.string()));
    Flip(file, bit);
    ASSERT_EQ(Open(), absl::OkStatus());
    const int lost = CountLost(seeds);
    // A block of a log is 32 KiB.
    EXPECT_LE(lost, file.extension() == ".log" ? 250 : 60);
    ++flips_by_loss[lost];
    ASSERT_EQ(Set(1, ++last_seed_), absl::OkStatus());
    ASSERT_EQ(Served(1), last_seed_);
  }
  int within = 0;
  for (const auto& [lost, count] : flips_by_loss) within += lost <= entries / 100 ? count : 0;
  fmt::print("of {} flips in {} entries, {} lost none and {} at most 1%; the worst lost {}\n",
             flips, entries, flips_by_loss[0], within, flips_by_loss.rbegin()->first);
  EXPECT_GE(within, kLong ? 950 : 0);
}

TEST_F(DamageTest, ATablesIndexOrTheManifestCostsNothing) {
  const std::vector<uint64_t> seeds = Populate(1000);
  Restore();
  for (const fs::path& file : Files()) {
    if (file.extension() == ".sst") fs::resize_file(file, fs::file_size(file) - 20);
    if (file.filename().string().starts_with("MANIFEST")) fs::remove(file);
  }
  // The second time, the segments are those that the first salvage wrote, and then ones it linked.
  for (int salvage = 0; salvage < 3; ++salvage) {
    ASSERT_EQ(Open(), absl::OkStatus());
    EXPECT_EQ(CountLost(seeds), 0);
    store_.reset();
    fs::remove(data_ / "db/CURRENT");
  }
}

TEST_F(DamageTest, WithoutLiveRecordsWhatIsInDoubtIsDropped) {
  const std::vector<uint64_t> seeds = Populate(600);
  for (int flip = 0; flip < (kLong ? 200 : 12); ++flip) {
    Restore();
    std::ofstream(data_ / "FORMAT") << "kerncache 1\n";
    std::vector<fs::path> files = Files();
    std::erase_if(files, std::not_fn(Database::HoldsRows));
    const fs::path& file = files[flip % files.size()];
    SCOPED_TRACE(file.string());
    // Not in a log's last block, where a bad size looks like the end that a crash leaves.
    Flip(file, random_() % (4 * fs::file_size(file)));
    ASSERT_EQ(Open(), absl::OkStatus());
    EXPECT_LE(CountLost(seeds), file.extension() == ".log" ? 600 : 150);
  }
}

TEST_F(DamageTest, APowerCutLosesOnlyWhatWasNotSynced) {
  constexpr int kKeys = 700;
  // For each key, the value at the last sync and all that came later.
  std::vector<std::set<uint64_t>> allowed(kKeys, {0});
  auto sync = [&] {
    if (!store_->Sync().ok()) return;
    std::vector<std::set<uint64_t>> current;
    for (int key = 0; key < kKeys; ++key) {
      current.push_back({Served(key)});
      EXPECT_TRUE(allowed[key].contains(*current.back().begin()) || disk_->has_failed())
          << key << " has " << *current.back().begin() << ", and not one of "
          << testing::PrintToString(allowed[key]);
    }
    if (!disk_->has_failed()) allowed = current;
  };
  const int cuts = kLong ? 1000 : 25;
  for (int cut = 0; cut < cuts && !HasFailure(); ++cut) {
    SCOPED_TRACE(cut);
    ASSERT_EQ(Open(), absl::OkStatus());
    sync();
    // The power may also go while the store closes, opens or salvages.
    disk_->Fail(FaultyDisk::kAll & ~FaultyDisk::kRead, EIO, random_() % 2000);
    while (!disk_->has_failed()) {
      const unsigned choice = random_() % 400;
      if (choice == 0) {
        sync();
      } else if (choice == 1 || choice == 2) {
        store_.reset();
        if (choice == 2 && !disk_->has_failed()) fs::remove(data_ / "db/CURRENT");
        if (random_() % 2 == 0 && !disk_->has_failed()) {
          disk_->Fail(FaultyDisk::kAll & ~FaultyDisk::kRead, EIO, random_() % 100);
        }
        ASSERT_TRUE(Open().ok() || disk_->has_failed());
      } else if (choice < 6) {
        store_->Maintain().IgnoreError();
      } else {
        const int key = random_() % kKeys;
        const uint64_t seed = choice < 40 ? 0 : ++last_seed_;
        allowed[key].insert({0, seed});
        Set(key, seed).IgnoreError();
      }
    }
    store_.reset();
    disk_->LoseUnsynced(data_, random_);
  }
}

TEST_F(DamageTest, AnErrorThatHasPassedCostsNothingThatWasAcknowledged) {
  constexpr std::pair<int, int> kFaults[] = {
      {FaultyDisk::kWrite, EIO},  {FaultyDisk::kWrite, ENOSPC}, {FaultyDisk::kWrite, EDQUOT},
      {FaultyDisk::kSync, EIO},   {FaultyDisk::kOpen, EMFILE},  {FaultyDisk::kRead, EIO},
      {FaultyDisk::kName, EROFS}, {FaultyDisk::kAll, EIO}};
  std::vector<uint64_t> seeds = Populate(200);
  for (size_t round = 0; round < (kLong ? 40 : 2) * std::size(kFaults) && !HasFailure(); ++round) {
    const auto [operations, error] = kFaults[round % std::size(kFaults)];
    SCOPED_TRACE(fmt::format("round {}: {}", round, std::strerror(error)));
    disk_->Fail(operations, error, random_() % 3 * (random_() % 10));
    for (int step = 0; step < 60; ++step) {
      const int key = random_() % seeds.size();
      const uint64_t seed = step % 7 == 0 ? 0 : ++last_seed_;
      // A deletion takes effect even if it fails.
      if (Set(key, seed).ok() || seed == 0) seeds[key] = seed;
      const uint64_t served = Served(key / 2);
      EXPECT_TRUE(served == seeds[key / 2] || served == 0);
      Advance(absl::Seconds(2));
      if (step % 20 == 19) store_->Maintain().IgnoreError();
    }
    disk_->Heal();
    Advance(absl::Seconds(1));
    ASSERT_EQ(store_->Maintain(), absl::OkStatus());
    ASSERT_EQ(Set(0, seeds[0] = ++last_seed_), absl::OkStatus());
    EXPECT_EQ(CountLost(seeds), 0);
    ASSERT_EQ(Open(), absl::OkStatus());
    EXPECT_EQ(CountLost(seeds), 0);
  }
}

}  // namespace
}  // namespace kerncache::store
