#include "server/store/disk.h"

#include <algorithm>
#include <cstring>

#include "common/status.h"
#include "common/units.h"
#include "rocksdb/env.h"
#include "rocksdb/file_system.h"

namespace kerncache::store {
namespace {

constexpr uint64_t kSectorSize = 4 * kKiB;

}  // namespace

absl::Status Translate(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string text = status.ToString();
  // RocksDB keeps the errno only as text.
  auto is = [&](int error) { return text.find(std::strerror(error)) != std::string::npos; };
  if (status.IsNoSpace() || is(EDQUOT)) {
    return absl::ResourceExhaustedError("the disk is full: " + text);
  }
  if (is(EMFILE) || is(ENFILE) || (status.IsIOError() && !is(ENOENT) && !is(EIO))) {
    return absl::InternalError(text);
  }
  if (status.IsBusy() || status.IsAborted() || status.IsShutdownInProgress()) {
    return absl::AbortedError(text);
  }
  // Damage takes many forms: a bad checksum or sector, a missing file, a senseless option.
  return absl::DataLossError(text);
}

absl::Status Disk::File::Write(uint64_t offset, std::string_view bytes) const {
  return Translate(file_->Write(offset, bytes, {}, nullptr));
}

absl::Status Disk::File::Sync() const { return Translate(file_->Sync({}, nullptr)); }

Disk::Disk(const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  if (file_system != nullptr) {
    env_ = rocksdb::NewCompositeEnv(file_system);
  } else {
    env_.reset(rocksdb::Env::Default(), [](rocksdb::Env*) {});
  }
}

absl::StatusOr<Disk::Content> Disk::Read(const std::filesystem::path& path) const {
  uint64_t size = 0;
  std::unique_ptr<rocksdb::RandomAccessFile> file;
  KC_RETURN_IF_ERROR(Translate(env_->GetFileSize(path, &size)));
  KC_RETURN_IF_ERROR(Translate(env_->NewRandomAccessFile(path, &file, {})));
  Content content{std::string(size, '\0')};
  auto read = [&](uint64_t offset, uint64_t length) {
    rocksdb::Slice result;
    return file->Read(offset, length, &result, content.bytes.data() + offset).ok() &&
           result.size() == length;
  };
  if (read(0, size)) return content;
  for (uint64_t offset = 0; offset < size; offset += kSectorSize) {
    const uint64_t length = std::min(kSectorSize, size - offset);
    if (read(offset, length)) continue;
    content.bytes.replace(offset, length, length, '\0');
    content.unreadable += length;
  }
  return content;
}

absl::Status Disk::Replace(const std::filesystem::path& path, std::string_view bytes) const {
  const std::string temporary = path.string() + ".new";
  KC_RETURN_IF_ERROR(Translate(rocksdb::WriteStringToFile(env(), bytes, temporary, true)));
  KC_RETURN_IF_ERROR(Translate(env_->RenameFile(temporary, path)));
  return SyncDirectory(path.parent_path());
}

absl::StatusOr<Disk::File> Disk::Open(const std::filesystem::path& path) const {
  std::unique_ptr<rocksdb::FSRandomRWFile> opened;
  KC_RETURN_IF_ERROR(Translate(env_->GetFileSystem()->NewRandomRWFile(path, {}, &opened, nullptr)));
  File file;
  file.file_ = std::move(opened);
  return file;
}

absl::Status Disk::SyncDirectory(const std::filesystem::path& path) const {
  std::unique_ptr<rocksdb::Directory> directory;
  KC_RETURN_IF_ERROR(Translate(env_->NewDirectory(path, &directory)));
  return Translate(directory->Fsync());
}

}  // namespace kerncache::store
