#include "client/cc/known_files.h"

#include <fcntl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <tuple>

#include "client/cc/memos.h"
#include "xxhash.h"

namespace kerncache::cc {
namespace {

constexpr size_t kSlots = 1 << 18;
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

off_t OffsetOf(XXH128_hash_t hash) {
  return static_cast<off_t>(hash.low64 % kSlots * sizeof(hash.high64));
}

}  // namespace

KnownFiles::KnownFiles() {
  if (const std::optional<std::string> path = MemoPath("files")) {
    table_ = Descriptor(open(path->c_str(), O_RDWR | O_CREAT | O_NOATIME | O_CLOEXEC, 0600));
  }
}

bool KnownFiles::Has(const Stat& stat, std::string_view digest) const {
  const XXH128_hash_t hash = HashOfPair(stat, digest);
  uint64_t held = 0;
  return pread(table_.get(), &held, sizeof(held), OffsetOf(hash)) == sizeof(held) &&
         held == hash.high64;
}

absl::StatusOr<std::string> KnownFiles::DigestOf(const std::string& path, const Stat& stat,
                                                 const std::string& likely) {
  if (Has(stat, likely)) return likely;
  absl::StatusOr<std::string> digest = DigestOfFile(path);
  if (digest.ok()) Add(path, stat, *digest);
  return digest;
}

void KnownFiles::Add(const std::string& path, const Stat& stat, std::string_view digest) {
  if (!table_.valid() || stat.st_ctime > std::time(nullptr) - kSettledSeconds) return;
  const auto [known, is_new] = file_systems_.try_emplace(stat.st_dev);
  if (struct statfs system{}; is_new && statfs(path.c_str(), &system) == 0) {
    known->second = static_cast<uint32_t>(system.f_type);
  }
  // Under an overlay, whole seconds mark an image such as SquashFS, whose maker chose the times.
  const bool is_trusted = known->second == kOverlay
                              ? stat.st_ctim.tv_nsec != 0
                              : std::ranges::count(kLocalFileSystems, known->second) > 0;
  if (!is_trusted || Has(stat, digest)) return;
  const XXH128_hash_t hash = HashOfPair(stat, digest);
  std::ignore = pwrite(table_.get(), &hash.high64, sizeof(hash.high64), OffsetOf(hash));
}

}  // namespace kerncache::cc
