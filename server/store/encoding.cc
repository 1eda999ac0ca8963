#include "server/store/encoding.h"

#include <xxhash.h>
#include <zstd.h>

#include <charconv>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/sha256.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::store {
namespace {

constexpr int kZstdLevel = 3;

std::string_view TakePart(std::string_view& row_key) {
  const std::string_view part = row_key.substr(0, row_key.find('\0'));
  row_key.remove_prefix(std::min(part.size() + 1, row_key.size()));
  return part;
}

uint64_t Checksum(std::string_view row_key, std::string_view record) {
  return XXH3_64bits_withSeed(record.data(), record.size(),
                              XXH3_64bits(row_key.data(), row_key.size()));
}

// A context grows to more than a MiB, and there may be hundreds of threads. So they share a few.
class Compressors {
 public:
  size_t Compress(std::string_view bytes, char* out) {
    Context context = Take();
    const size_t size =
        ZSTD_compressCCtx(context.get(), out, bytes.size(), bytes.data(), bytes.size(), kZstdLevel);
    const absl::MutexLock lock(&mu_);
    if (idle_.size() < kMaxIdle) idle_.push_back(std::move(context));
    return size;
  }

 private:
  using Context = std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)>;

  static constexpr size_t kMaxIdle = 8;

  Context Take() {
    const absl::MutexLock lock(&mu_);
    if (idle_.empty()) return {ZSTD_createCCtx(), ZSTD_freeCCtx};
    Context context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }

  absl::Mutex mu_;
  std::vector<Context> idle_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

std::string EncodeKey(const v1::Key& key) {
  const auto parts = {&key.namespace_(), &key.kind(), &key.name(), &key.config_hash()};
  size_t size = 0;
  for (const std::string* part : parts) size += part->size() + 1;
  std::string row_key;
  row_key.reserve(size);
  for (const std::string* part : parts) row_key.append(*part).push_back('\0');
  if (key.has_rank()) row_key += fmt::format("{:08x}", key.rank());
  return row_key;
}

v1::Key DecodeKey(std::string_view row_key) {
  v1::Key key;
  *key.mutable_namespace_() = TakePart(row_key);
  *key.mutable_kind() = TakePart(row_key);
  *key.mutable_name() = TakePart(row_key);
  *key.mutable_config_hash() = TakePart(row_key);
  if (uint32_t rank = 0; !row_key.empty()) {
    std::from_chars(row_key.data(), row_key.data() + row_key.size(), rank, 16);
    key.set_rank(rank);
  }
  return key;
}

std::string_view NamespaceOf(std::string_view row_key) { return TakePart(row_key); }

std::string KeyPrefix(std::string_view space, std::string_view kind, std::string_view name_prefix) {
  if (kind.empty()) return fmt::format("{}{}", space, '\0');
  return fmt::format("{}{}{}{}{}", space, '\0', kind, '\0', name_prefix);
}

std::string EncodeRecord(std::string_view row_key, Record& record) {
  record.mutable_entry()->clear_key();
  record.mutable_entry()->clear_checksum();
  const std::string bytes = record.SerializeAsString();
  const uint64_t checksum = Checksum(row_key, bytes);
  *record.mutable_entry()->mutable_key() = DecodeKey(row_key);
  record.mutable_entry()->set_checksum(checksum);
  return EncodeNumber(checksum) + bytes;
}

bool IsSoundRecord(std::string_view row_key, std::string_view row) {
  return row.size() >= kNumberSize &&
         DecodeNumber(row) == Checksum(row_key, row.substr(kNumberSize));
}

absl::Status ParseRecord(std::string_view row_key, std::string_view row, Record& record) {
  if (!IsSoundRecord(row_key, row) ||
      !record.ParseFromArray(row.data() + kNumberSize,
                             static_cast<int>(row.size() - kNumberSize))) {
    return absl::DataLossError("a record fails its checksum");
  }
  record.mutable_entry()->set_checksum(DecodeNumber(row));
  return absl::OkStatus();
}

absl::StatusOr<Record> DecodeRecord(std::string_view row_key, std::string_view row) {
  Record record;
  KC_RETURN_IF_ERROR(ParseRecord(row_key, row, record));
  *record.mutable_entry()->mutable_key() = DecodeKey(row_key);
  return record;
}

std::string EncodeUse(Use use) {
  return EncodeNumber(absl::ToUnixMicros(use.time)) + EncodeNumber(use.hits);
}

Use DecodeUse(std::string_view row) {
  return {absl::FromUnixMicros(static_cast<int64_t>(DecodeNumber(row))),
          DecodeNumber(row.substr(std::min(kNumberSize, row.size())))};
}

std::string EncodeChunk(std::string_view bytes) {
  static auto* const kCompressors = new Compressors;
  // The output gets no more room than the input, so compression fails where it would not pay.
  std::string chunk(1 + bytes.size(), v1::Chunk::ZSTD);
  const size_t size = kCompressors->Compress(bytes, chunk.data() + 1);
  if (ZSTD_isError(size)) return chunk.assign(1, v1::Chunk::RAW).append(bytes);
  chunk.resize(1 + size);
  return chunk;
}

absl::StatusOr<std::string> DecodeChunk(const Piece& piece, std::string_view chunk) {
  if (chunk.empty()) return absl::DataLossError("a chunk is empty");
  const std::string_view data = chunk.substr(1);
  std::string bytes;
  if (chunk.front() == v1::Chunk::RAW) {
    bytes = data;
  } else if (chunk.front() == v1::Chunk::ZSTD) {
    bytes.resize(piece.size());
    if (ZSTD_decompress(bytes.data(), bytes.size(), data.data(), data.size()) != bytes.size()) {
      return absl::DataLossError("a chunk does not decompress");
    }
  }
  if (Sha256(bytes) != piece.sha256()) return absl::DataLossError("a chunk fails its SHA-256");
  return bytes;
}

v1::Chunk ChunkMessage(std::string_view chunk) {
  v1::Chunk message;
  message.set_codec(static_cast<v1::Chunk::Codec>(chunk.front()));
  *message.mutable_data() = chunk.substr(1);
  return message;
}

std::string EncodeNumber(uint64_t number) {
  std::string bytes(kNumberSize, '\0');
  for (size_t i = kNumberSize; i-- > 0; number >>= 8) bytes[i] = static_cast<char>(number);
  return bytes;
}

uint64_t DecodeNumber(std::string_view bytes) {
  uint64_t number = 0;
  for (const unsigned char byte : bytes.substr(0, kNumberSize)) number = number << 8 | byte;
  return number;
}

}  // namespace kerncache::store
