#include "server/store/data_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"
#include "server/store/disk.h"

namespace kerncache::store {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 2;
constexpr std::string_view kFormatLine = "kerncache 2\n";
constexpr char kSalvagedDirectory[] = "salvaged";
constexpr std::string_view kDamagedPrefix = "damaged-";
constexpr uint64_t kBallastSize = 4 * kMiB;

absl::Status WriteAtomically(const fs::path& path, std::string_view text) {
  const std::string temporary = path.string() + ".new";
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (!file.valid() || write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      fsync(file.get()) != 0 || rename(temporary.c_str(), path.c_str()) != 0) {
    return ErrnoError(fmt::format("cannot write {}", path.string()));
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> Rename(const fs::path& from, const fs::path& to) {
  if (rename(from.c_str(), to.c_str()) == 0) return to;
  return ErrnoError(fmt::format("cannot rename {}", from.string()));
}

}  // namespace

absl::StatusOr<DataDir> DataDir::Lock(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) {
    return absl::FailedPreconditionError(
        fmt::format("cannot create the data directory {}: {}", path.string(), error.message()));
  }
  Descriptor lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid()) return ErrnoError(fmt::format("cannot open {}", path.string()));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return absl::FailedPreconditionError(
        fmt::format("the data directory {} is in use by another kerncached", path.string()));
  }
  DataDir dir(path, std::move(lock));
  KC_ASSIGN_OR_RETURN(const int format, dir.ReadFormat());
  unlink((path / "ballast").c_str());
  if (format != kFormat) {
    // Format 1 is format 2 without the file of live records, which the store then creates.
    unlink(dir.live_records_path().c_str());
    KC_RETURN_IF_ERROR(WriteAtomically(path / "FORMAT", fmt::format("{0}{0}", kFormatLine)));
  }
  KC_RETURN_IF_ERROR(dir.FinishInstalling());
  KC_RETURN_IF_ERROR(dir.MakeDatabaseDirectory());
  return dir;
}

DataDir::DataDir(fs::path path, Descriptor lock) : path_(std::move(path)), lock_(std::move(lock)) {}

absl::StatusOr<int> DataDir::ReadFormat() const {
  const fs::path marker = path_ / "FORMAT";
  std::ifstream file(marker);
  if (!file) {
    if (errno != ENOENT) return ErrnoError(fmt::format("cannot read {}", marker.string()));
    if (access(database_path().c_str(), F_OK) != 0) return 0;
  }
  std::string text(256, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  // The file holds the line twice, so that one bad bit neither stops the daemon nor names another
  // format.
  if (text.size() == 2 * kFormatLine.size() &&
      (text.starts_with(kFormatLine) || text.ends_with(kFormatLine))) {
    return kFormat;
  }
  const std::string line = text.substr(0, text.find('\n'));
  if (line == "kerncache 1") return 1;
  return absl::FailedPreconditionError(
      fmt::format("unknown disk format: {} {}; use a newer kerncached or another --data-dir",
                  marker.string(), file.is_open() ? "says " + Quote(text) : "is missing"));
}

absl::Status DataDir::CopyIfNew(const fs::path& other) const {
  std::error_code error;
  if (!fs::is_empty(database_path(), error)) return absl::OkStatus();
  const DataDir source(other, Descriptor());
  KC_RETURN_IF_ERROR(source.ReadFormat().status());
  unlink(live_records_path().c_str());
  Log(LogLevel::kInfo, "importing {}, which is on a shared or read-only disk", other.string());
  const fs::path temporary = path_ / "importing";
  fs::remove_all(temporary, error);
  mkdir(temporary.c_str(), 0700);
  fs::copy(source.database_path(), temporary, error);
  if (!error) return Rename(temporary, database_path()).status();
  const std::string cause = error.message();
  fs::remove_all(temporary, error);
  return absl::FailedPreconditionError(fmt::format("cannot copy {}: {}", other.string(), cause));
}

absl::Status DataDir::MakeDatabaseDirectory() const {
  if (mkdir(database_path().c_str(), 0700) == 0 || errno == EEXIST) return absl::OkStatus();
  return ErrnoError(fmt::format("cannot create {}", database_path().string()));
}

absl::Status DataDir::InstallSalvaged() const {
  KC_RETURN_IF_ERROR(Rename(salvage_path(), path_ / kSalvagedDirectory).status());
  return FinishInstalling();
}

absl::Status DataDir::FinishInstalling() const {
  std::error_code error;
  fs::remove_all(salvage_path(), error);
  if (!fs::exists(path_ / kSalvagedDirectory, error)) return absl::OkStatus();
  KC_RETURN_IF_ERROR(Disk().SyncDirectory(path_));
  fs::remove_all(database_path(), error);
  KC_RETURN_IF_ERROR(Rename(path_ / kSalvagedDirectory, database_path()).status());
  return Disk().SyncDirectory(path_);
}

std::vector<fs::path> DataDir::DamagedDatabases() const {
  std::vector<fs::path> found;
  std::error_code error;
  for (const fs::path& child : fs::directory_iterator(path_, error)) {
    if (child.filename().string().starts_with(kDamagedPrefix)) found.push_back(child);
  }
  std::ranges::sort(found, std::greater());
  return found;
}

absl::StatusOr<fs::path> DataDir::MarkRepaired(const fs::path& damaged) const {
  const std::string time = damaged.filename().string().substr(kDamagedPrefix.size());
  return Rename(damaged, path_ / ("repaired-" + time));
}

void DataDir::RestoreBallast() const {
  if (!CheckFreeSpace().ok()) return;
  const Descriptor file(open((path_ / "ballast").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (file.valid()) posix_fallocate(file.get(), 0, kBallastSize);
}

absl::Status DataDir::CheckPresent() const {
  struct stat held {
  }, named{};
  if (fstat(lock_.get(), &held) == 0 && stat(path_.c_str(), &named) == 0 &&
      held.st_dev == named.st_dev && held.st_ino == named.st_ino &&
      access((path_ / "FORMAT").c_str(), F_OK) == 0) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(fmt::format("the data directory {} was removed", path_.string()));
}

DataDir::FreeSpace DataDir::free_space() const {
  if (absl::Status present = CheckPresent(); !present.ok()) return {std::move(present), false};
  std::error_code error;
  const fs::space_info disk = fs::space(path_, error);
  const uint64_t floor = std::min<uint64_t>(256 * kMiB, disk.capacity / 4);
  FreeSpace free_space{.is_nearly_full = disk.available / 2 < floor};
  if (disk.available >= floor) return free_space;
  free_space.to_write = absl::ResourceExhaustedError(
      fmt::format("the disk is full: {} has {} free, and writes need {}", path_.string(),
                  FormatSize(disk.available), FormatSize(floor)));
  return free_space;
}

uint64_t DataDir::DatabaseSize() const {
  uint64_t total = 0;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(database_path(), error)) {
    const uint64_t size = file.file_size(error);
    if (!error) total += size;
  }
  return total;
}

}  // namespace kerncache::store
