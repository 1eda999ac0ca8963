#include "client/cc/known_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include <algorithm>
#include <ctime>

#include "client/cc/memos.h"
#include "common/descriptor.h"
#include "xxhash.h"

namespace kerncache::cc {
namespace {

constexpr size_t kSlots = 1 << 18;
constexpr size_t kTableSize = kSlots * sizeof(uint64_t);
// A file that is younger could change again within the same tick of its clock.
constexpr time_t kSettledSeconds = 2;
// On a network's file system, stat can be a minute behind what a read would find.
constexpr uint32_t kLocalFileSystems[] = {
    0xEF53,      // ext4
    0x58465342,  // XFS
    0x9123683E,  // Btrfs
    0x2FC12FC1,  // ZFS
    0x01021994,  // tmpfs
};
constexpr uint32_t kOverlay = 0x794C7630;

// The low half picks the slot, and the high half is what that holds.
XXH128_hash_t HashOfPair(const Stat& stat, std::string_view digest) {
  const uint64_t parts[] = {
      stat.st_dev,
      stat.st_ino,
      static_cast<uint64_t>(stat.st_size),
      static_cast<uint64_t>(stat.st_ctim.tv_sec),
      static_cast<uint64_t>(stat.st_ctim.tv_nsec),
      XXH3_64bits(digest.data(), digest.size()),
  };
  return XXH3_128bits(parts, sizeof(parts));
}

}  // namespace

KnownFiles::KnownFiles() {
  const std::optional<std::string> path = MemoPath("files");
  if (!path) return;
  const Descriptor file(open(path->c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  Stat stat;
  if (!file.valid() || fstat(file.get(), &stat) != 0) return;
  // With holes in the file, a full disk would be a SIGBUS.
  if (stat.st_size != kTableSize && fallocate(file.get(), 0, 0, kTableSize) != 0) return;
  void* table = mmap(nullptr, kTableSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (table != MAP_FAILED) slots_ = static_cast<uint64_t*>(table);
}

KnownFiles::~KnownFiles() {
  if (slots_ != nullptr) munmap(slots_, kTableSize);
}

bool KnownFiles::Has(const Stat& stat, std::string_view digest) const {
  const XXH128_hash_t hash = HashOfPair(stat, digest);
  return slots_ != nullptr &&
         __atomic_load_n(&slots_[hash.low64 % kSlots], __ATOMIC_RELAXED) == hash.high64;
}

void KnownFiles::Add(const std::string& path, const Stat& stat, std::string_view digest) {
  if (slots_ == nullptr || stat.st_ctime > std::time(nullptr) - kSettledSeconds) return;
  const auto [known, is_new] = file_systems_.try_emplace(stat.st_dev);
  if (struct statfs system{}; is_new && statfs(path.c_str(), &system) == 0) {
    known->second = static_cast<uint32_t>(system.f_type);
  }
  // Under an overlay, whole seconds mark an image such as SquashFS, whose maker chose the times.
  const bool is_trusted = known->second == kOverlay
                              ? stat.st_ctim.tv_nsec != 0
                              : std::ranges::count(kLocalFileSystems, known->second) > 0;
  if (!is_trusted) return;
  const XXH128_hash_t hash = HashOfPair(stat, digest);
  __atomic_store_n(&slots_[hash.low64 % kSlots], hash.high64, __ATOMIC_RELAXED);
}

}  // namespace kerncache::cc
