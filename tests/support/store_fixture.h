// What the tests of the store and the cache share.

#ifndef KERNCACHE_TESTS_SUPPORT_STORE_FIXTURE_H_
#define KERNCACHE_TESTS_SUPPORT_STORE_FIXTURE_H_

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>

#include "server/store/store.h"

namespace kerncache {

// A temporary directory, and a clock that moves a microsecond each time that it is read.
class StoreFixture {
 public:
  StoreFixture() {
    std::string pattern = std::filesystem::temp_directory_path() / "kerncache-test-XXXXXX";
    directory_ = mkdtemp(pattern.data());
  }
  ~StoreFixture() { std::filesystem::remove_all(directory_); }

  const std::filesystem::path& directory() const { return directory_; }
  void Advance(absl::Duration duration) { micros_ += absl::ToInt64Microseconds(duration); }

  store::Store::Options Options(uint64_t max_size) {
    return {.directory = directory_,
            .budget = {.max_size = max_size},
            .memory_size = kMiB,
            .clock = [this] { return absl::FromUnixMicros(++micros_); }};
  }

 private:
  std::filesystem::path directory_;
  std::atomic<int64_t> micros_ = 1'000'000'000'000'000;
};

inline v1::Key MakeKey(const std::string& name, const std::string& space = "alice") {
  v1::Key key;
  key.set_namespace_(space);
  key.set_kind("blob");
  key.set_name(name);
  return key;
}

// Bytes that do not compress.
inline std::string RandomBytes(uint64_t seed, size_t size) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words(size / 8 + 1);
  for (uint64_t& word : words) word = random();
  return {reinterpret_cast<const char*>(words.data()), size};
}

}  // namespace kerncache

#endif  // KERNCACHE_TESTS_SUPPORT_STORE_FIXTURE_H_
