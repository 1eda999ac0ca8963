#include "client/cli/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <ctime>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "client/cli/output.h"
#include "client/cpp/local_files.h"
#include "client/cpp/staging.h"
#include "common/files.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"
#include "google/protobuf/util/json_util.h"

namespace kerncache::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kVersionMember[] = "kerncache-archive";
constexpr char kArchiveVersion[] = "1\n";
constexpr char kSumsMember[] = "SHA256SUMS";
// JSON can take six bytes for each of the 2 MiB of paths.
constexpr uint64_t kMaxJsonSize = 16 * kMiB;

template <typename T, auto kFree>
struct Freeing {
  void operator()(T* object) const { kFree(object); }
};
template <typename T, auto kFree>
using Handle = std::unique_ptr<T, Freeing<T, kFree>>;

std::string LastError(archive* handle) {
  const char* message = archive_error_string(handle);
  return message == nullptr ? "unknown error" : message;
}

// Makes one member's line of SHA256SUMS.
class Checksum {
 public:
  void Start(std::string name) {
    name_ = std::move(name);
    EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr);
  }

  void Update(std::string_view bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  }

  // Returns "" if no member was started.
  std::string Finish() {
    if (name_.empty()) return "";
    std::string digest(SHA256_DIGEST_LENGTH, '\0');
    EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
    return fmt::format("{}  {}\n", absl::BytesToHexString(digest), std::exchange(name_, ""));
  }

 private:
  Handle<EVP_MD_CTX, EVP_MD_CTX_free> context_{EVP_MD_CTX_new()};
  std::string name_;
};

class TarWriter final : public ArchiveWriter {
 public:
  absl::Status Open(const fs::path& path) {
    path_ = path;
    KC_RETURN_IF_ERROR(staging_.Open(path, StagingArea::Content::kFile));
    file_ = Descriptor(open(staging_.path().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (!file_.valid()) return FileError("create", path);
    if (archive_write_set_format_pax_restricted(tar_.get()) != ARCHIVE_OK ||
        archive_write_add_filter_zstd(tar_.get()) != ARCHIVE_OK ||
        archive_write_open_fd(tar_.get(), file_.get()) != ARCHIVE_OK) {
      return Failure();
    }
    return AddMember(kVersionMember, kArchiveVersion);
  }

  absl::Status AddEntry(const v1::Entry& entry) override {
    ++entries_;
    KC_RETURN_IF_ERROR(AddMember(fmt::format("{}.json", entries_), ToJson(entry) + "\n"));
    return StartMember(fmt::format("{}.data", entries_), entry.size());
  }

  absl::Status Append(std::string_view bytes) override {
    checksum_.Update(bytes);
    const la_ssize_t written = archive_write_data(tar_.get(), bytes.data(), bytes.size());
    return written == std::ssize(bytes) ? absl::OkStatus() : Failure();
  }

  absl::Status Finish() override {
    KC_RETURN_IF_ERROR(AddMember(kSumsMember, sums_ + checksum_.Finish()));
    if (archive_write_close(tar_.get()) != ARCHIVE_OK) return Failure();
    if (fsync(file_.get()) != 0) return FileError("write", path_);
    return staging_.Publish();
  }

 private:
  absl::Status StartMember(const std::string& name, uint64_t size) {
    sums_ += checksum_.Finish();
    checksum_.Start(name);
    const Handle<archive_entry, archive_entry_free> header(archive_entry_new());
    archive_entry_set_pathname(header.get(), name.c_str());
    archive_entry_set_mode(header.get(), AE_IFREG | 0600);
    archive_entry_set_mtime(header.get(), std::time(nullptr), 0);
    archive_entry_set_size(header.get(), static_cast<la_int64_t>(size));
    if (archive_write_header(tar_.get(), header.get()) != ARCHIVE_OK) return Failure();
    return absl::OkStatus();
  }

  absl::Status AddMember(const std::string& name, std::string_view text) {
    KC_RETURN_IF_ERROR(StartMember(name, text.size()));
    return Append(text);
  }

  absl::Status Failure() const {
    if (archive_errno(tar_.get()) > 0) return FileError("write", path_, archive_errno(tar_.get()));
    return absl::UnknownError(
        fmt::format("cannot write {}: {}", Quote(path_.native()), LastError(tar_.get())));
  }

  fs::path path_;
  StagingArea staging_;
  Descriptor file_;
  Handle<archive, archive_write_free> tar_{archive_write_new()};
  Checksum checksum_;
  std::string sums_;
  uint64_t entries_ = 0;
};

// One pass over an archive.
class TarReader {
 public:
  // If `known_sums` is not empty, each member must match it as soon as it has been read.
  TarReader(const fs::path& path, std::string_view known_sums)
      : path_(path), known_sums_(known_sums) {}

  // Returns the archive's SHA256SUMS.
  absl::StatusOr<std::string> Scan(const Descriptor& file, EntryVisitor visit) {
    KC_RETURN_IF_ERROR(Open(file));
    for (uint64_t number = 1;; ++number) {
      KC_RETURN_IF_ERROR(NextMember());
      if (name_ == kSumsMember) break;
      KC_ASSIGN_OR_RETURN(const v1::Entry entry, ReadEntry(number));
      KC_RETURN_IF_ERROR(visit(entry, [this](ByteSink sink) { return ReadBytes(sink); }));
      if (unread_) KC_RETURN_IF_ERROR(ReadBytes([](std::string_view) { return absl::OkStatus(); }));
    }

    const std::string computed = sums_;
    if (size_ != computed.size()) return Damaged("its checksums do not match");
    KC_ASSIGN_OR_RETURN(const std::string stated, ReadText(computed.size()));
    if (stated != computed) return Damaged("its checksums do not match");
    archive_entry* header = nullptr;
    if (archive_read_next_header(tar_.get(), &header) != ARCHIVE_EOF) {
      return Damaged("it does not end after its checksums");
    }
    return computed;
  }

 private:
  absl::Status Open(const Descriptor& file) {
    if (lseek(file.get(), 0, SEEK_SET) != 0) return FileError("read", path_);
    archive_read_support_format_tar(tar_.get());
    archive_read_support_filter_zstd(tar_.get());
    if (archive_read_open_fd(tar_.get(), file.get(), kChunkSize) != ARCHIVE_OK ||
        !NextMember().ok() || name_ != kVersionMember) {
      return absl::InvalidArgumentError(
          fmt::format("{} is damaged, or is no kerncache archive", Quote(path_.native())));
    }
    KC_ASSIGN_OR_RETURN(const std::string version, ReadText(16));
    if (version == kArchiveVersion) return absl::OkStatus();
    return absl::InvalidArgumentError(
        fmt::format("{} has format version {}; this kerncache reads version 1",
                    Quote(path_.native()), Quote(version.substr(0, version.find('\n')))));
  }

  // Reads the current member, an entry's description, and moves on to its data.
  absl::StatusOr<v1::Entry> ReadEntry(uint64_t number) {
    if (name_ != fmt::format("{}.json", number)) return Damaged(Quote(name_) + " is out of place");
    KC_ASSIGN_OR_RETURN(const std::string json, ReadText(kMaxJsonSize));
    v1::Entry entry;
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = true;
    if (!google::protobuf::util::JsonStringToMessage(json, &entry, options).ok()) {
      return Damaged(name_ + " cannot be parsed");
    }
    const absl::StatusOr<uint64_t> size = CheckFiles(entry.files());
    if (!size.ok()) return Damaged(Message(size.status()));

    KC_RETURN_IF_ERROR(NextMember());
    if (name_ != fmt::format("{}.data", number) || size_ != *size || entry.size() != *size) {
      return Damaged(Quote(name_) + " does not fit the entry before it");
    }
    return entry;
  }

  absl::Status NextMember() {
    archive_entry* header = nullptr;
    const int result = archive_read_next_header(tar_.get(), &header);
    if (result == ARCHIVE_EOF) return Damaged("it ends before its checksums");
    if (result != ARCHIVE_OK) return Damaged(LastError(tar_.get()));
    const char* name = archive_entry_pathname(header);
    name_ = name == nullptr ? "" : name;
    size_ = archive_entry_size(header);
    unread_ = true;
    return absl::OkStatus();
  }

  absl::Status ReadBytes(ByteSink sink) {
    if (!std::exchange(unread_, false)) return absl::AbortedError("the daemon has restarted");
    checksum_.Start(name_);
    uint64_t size = 0;
    while (const la_ssize_t got = archive_read_data(tar_.get(), buffer_.data(), buffer_.size())) {
      if (got < 0) return Damaged(LastError(tar_.get()));
      const std::string_view bytes(buffer_.data(), got);
      size += bytes.size();
      checksum_.Update(bytes);
      KC_RETURN_IF_ERROR(sink(bytes));
    }
    if (size != size_) return Damaged(Quote(name_) + " is cut short");

    const std::string line = checksum_.Finish();
    if (!known_sums_.empty() && name_ != kSumsMember &&
        !known_sums_.substr(sums_.size()).starts_with(line)) {
      return Damaged("it changed while it was read");
    }
    sums_ += line;
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> ReadText(uint64_t max_size) {
    if (size_ > max_size) return Damaged(Quote(name_) + " is too large");
    std::string text;
    KC_RETURN_IF_ERROR(ReadBytes([&](std::string_view bytes) {
      text += bytes;
      return absl::OkStatus();
    }));
    return text;
  }

  absl::Status Damaged(std::string_view how) const {
    return absl::InvalidArgumentError(fmt::format("{} is damaged: {}", Quote(path_.native()), how));
  }

  const fs::path& path_;
  const std::string_view known_sums_;
  Handle<archive, archive_read_free> tar_{archive_read_new()};
  std::vector<char> buffer_ = std::vector<char>(kChunkSize);
  Checksum checksum_;
  std::string sums_;

  // The current member.
  std::string name_;
  uint64_t size_ = 0;
  bool unread_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ArchiveWriter>> ArchiveWriter::Create(const fs::path& path) {
  auto writer = std::make_unique<TarWriter>();
  KC_RETURN_IF_ERROR(writer->Open(path));
  return writer;
}

absl::Status ReadArchive(const fs::path& path, EntryVisitor check, EntryVisitor use) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) return FileError("read", path);
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    return absl::InvalidArgumentError(
        fmt::format("{} is not a regular file, so it cannot be read twice", Quote(path.native())));
  }
  KC_ASSIGN_OR_RETURN(const std::string sums, TarReader(path, "").Scan(file, check));
  return TarReader(path, sums).Scan(file, use).status();
}

}  // namespace kerncache::cli
