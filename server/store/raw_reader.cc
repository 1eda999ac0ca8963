#include "server/store/raw_reader.h"

#include <lz4.h>
#include <xxhash.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "common/units.h"

namespace kerncache::store {
namespace {

// Takes fields off the front of some bytes. Past their end it gives zeros, and is no longer ok.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  bool has_more() const { return ok_ && !rest_.empty(); }

  std::string_view Bytes(uint64_t size) {
    ok_ = ok_ && size <= rest_.size();
    const std::string_view bytes = rest_.substr(0, ok_ ? size : 0);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  std::string_view Rest() { return Bytes(rest_.size()); }

  // The least significant byte comes first.
  uint64_t Fixed(int size) {
    uint64_t number = 0;
    for (int shift = 0; const uint8_t byte : Bytes(size)) {
      number |= uint64_t{byte} << std::exchange(shift, shift + 8);
    }
    return number;
  }

  uint64_t Varint() {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint64_t byte = Fixed(1);
      number |= (byte & 0x7f) << shift;
      if (byte < 0x80) break;
    }
    return number;
  }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

// The types of a write. The last two occur in logs, and are followed by a column family's number.
enum WriteType { kDelete = 0, kPut = 1, kFamilyDelete = 4, kFamilyPut = 5 };

// table   = { data-block } { other-block } footer
// block   = content codec:1 checksum:4
// content = { entry } { restart:4 } restart-count:4        compressed: size:varint LZ4-block
// footer  = checksum-type:1 extent-of-the-metaindex extent-of-the-index ...
// extent  = offset:varint size:varint
constexpr size_t kTrailerSize = 5;
constexpr size_t kFooterSize = 53;
constexpr char kPlain = 0;
constexpr char kLz4 = 4;
constexpr uint64_t kMaxBlockSize = 64 * kMiB;

struct Extent {
  uint64_t offset;
  uint64_t size;  // Without the trailer.
};

Extent TakeExtent(Fields& fields) { return {fields.Varint(), fields.Varint()}; }

bool TrailerFits(std::string_view trailer, uint64_t hash) {
  constexpr uint32_t kCodecFactor = 0x6b9083d9;
  Fields fields(trailer);
  const uint32_t codec = fields.Fixed(1);
  return fields.Fixed(4) == (static_cast<uint32_t>(hash) ^ codec * kCodecFactor) && fields.ok();
}

// Returns a block's entries, or nothing if it is damaged or has another form.
std::optional<std::string> EntriesAt(std::string_view file, Extent extent) {
  Fields fields(file);
  fields.Bytes(extent.offset);
  const std::string_view stored = fields.Bytes(extent.size), trailer = fields.Bytes(kTrailerSize);
  if (!TrailerFits(trailer, XXH3_64bits(stored.data(), stored.size()))) return std::nullopt;

  std::string content;
  if (trailer.front() == kLz4) {
    Fields compressed(stored);
    content.resize(std::min(compressed.Varint(), kMaxBlockSize));
    const std::string_view data = compressed.Rest();
    if (LZ4_decompress_safe(data.data(), content.data(), static_cast<int>(data.size()),
                            static_cast<int>(content.size())) != std::ssize(content)) {
      return std::nullopt;
    }
  } else {
    content = stored;
  }
  if (content.size() < 4) return std::nullopt;
  const uint64_t tail =
      4 + 4 * Fields(std::string_view{content}.substr(content.size() - 4)).Fixed(4);
  if (tail > content.size()) return std::nullopt;
  content.resize(content.size() - tail);
  return content;
}

// index-entry = 0 key-size:varint key extent
std::vector<Extent> DataBlocksByIndex(std::string_view file) {
  if (file.size() < kFooterSize) return {};
  Fields footer(file.substr(file.size() - kFooterSize + 1));
  TakeExtent(footer);
  const std::string index = EntriesAt(file, TakeExtent(footer)).value_or("");
  std::vector<Extent> blocks;
  for (Fields entries(index); entries.has_more();) {
    if (entries.Varint() != 0) return {};
    entries.Bytes(entries.Varint());
    blocks.push_back(TakeExtent(entries));
  }
  // The footer has no checksum, and may have pointed at some other block.
  for (uint64_t end = 0; const Extent& block : blocks) {
    if (block.offset != std::exchange(end, block.offset + block.size + kTrailerSize)) return {};
  }
  return blocks;
}

// Without an index, a block ends at the first trailer that fits the bytes before it.
std::optional<Extent> BlockStartingAt(std::string_view file, uint64_t offset) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(),
                                                                      XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  for (uint64_t hashed = offset, end = offset + 1; end + kTrailerSize <= file.size(); ++end) {
    if (file[end] != kPlain && file[end] != kLz4) continue;
    XXH3_64bits_update(hash.get(), file.data() + hashed, end - hashed);
    hashed = end;
    if (TrailerFits(file.substr(end), XXH3_64bits_digest(hash.get()))) {
      return Extent{offset, end - offset};
    }
  }
  return std::nullopt;
}

// entry = shared:varint unshared:varint value-size:varint rest-of-the-key value
// key   = row-key type:1 sequence:7
//
// Returns false for what is not a block of rows that come after `last_key`.
bool ReadRawBlock(const std::optional<std::string>& block, std::string& last_key, OnRow on_row) {
  constexpr size_t kTagSize = 8;
  if (!block) return false;
  std::string key;
  Fields entries(*block);
  while (entries.has_more()) {
    const uint64_t shared = entries.Varint(), unshared = entries.Varint(), size = entries.Varint();
    if (shared > key.size()) return false;
    key.replace(shared, key.npos, entries.Bytes(unshared));
    const std::string_view value = entries.Bytes(size);
    if (!entries.ok() || key.size() <= kTagSize) return false;

    const std::string_view row_key(key.data(), key.size() - kTagSize);
    Fields tag(std::string_view{key}.substr(row_key.size()));
    const uint64_t type = tag.Fixed(1);
    if (row_key < last_key || (type != kPut && type != kDelete)) return false;
    last_key = row_key;
    on_row({row_key, type == kPut ? std::optional(value) : std::nullopt, tag.Fixed(7)});
  }
  return true;
}

// log      = blocks of 32 KiB, each { fragment } padding
// fragment = checksum:4 size:2 type:1 bytes
// batch    = sequence:8 count:4 { type:1 [family:varint] key-size:varint key [size:varint value] }
constexpr size_t kLogBlockSize = 32 * kKiB;
constexpr size_t kFragmentHeaderSize = 7;
enum FragmentType { kWhole = 1, kFirst, kMiddle, kLast };

// CRC-32C, rotated and offset. RocksDB keeps its own to itself, and Debian's abseil has none.
uint32_t FragmentChecksum(std::string_view type_and_bytes) {
  static constexpr std::array<uint32_t, 256> kRemainders = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t& remainder = table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0x82f63b78;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const uint8_t byte : type_and_bytes) crc = crc >> 8 ^ kRemainders[(crc ^ byte) & 0xff];
  return (~crc >> 15 | ~crc << 17) + 0xa282ead8;
}

void ReadRawBatch(std::string_view batch, OnRow on_row) {
  Fields fields(batch);
  uint64_t sequence = fields.Fixed(8);
  fields.Fixed(4);
  while (fields.has_more()) {
    const uint64_t type = fields.Fixed(1);
    if (type != kFamilyPut && type != kFamilyDelete) return;
    fields.Varint();
    RawRow row{.key = fields.Bytes(fields.Varint()), .sequence = sequence++};
    if (type == kFamilyPut) row.value = fields.Bytes(fields.Varint());
    if (fields.ok()) on_row(row);
  }
}

}  // namespace

void ReadRawTable(std::string_view file, OnRow on_row, OnGap on_gap) {
  std::string last_key;
  const std::vector<Extent> blocks = DataBlocksByIndex(file);
  for (const Extent& block : blocks) {
    if (!ReadRawBlock(EntriesAt(file, block), last_key, on_row)) on_gap();
  }
  if (!blocks.empty()) return;

  for (uint64_t offset = 0; const std::optional<Extent> block = BlockStartingAt(file, offset);) {
    // A sound block of another form follows the last of the rows.
    if (!ReadRawBlock(EntriesAt(file, *block), last_key, on_row)) return;
    offset += block->size + kTrailerSize;
  }
  on_gap();
}

void ReadRawLog(std::string_view file, OnRow on_row, OnGap on_gap) {
  std::optional<std::string> batch;
  for (size_t start = 0; start < file.size(); start += kLogBlockSize) {
    std::string_view block = file.substr(start, kLogBlockSize);
    while (block.size() >= kFragmentHeaderSize) {
      Fields fields(block);
      const uint64_t checksum = fields.Fixed(4), size = fields.Fixed(2);
      const std::string_view checked = fields.Bytes(1 + size);
      // A crash cuts the last fragment short, and that write was never acknowledged.
      if (!fields.ok() && start + kLogBlockSize > file.size()) return;
      // If it is the size that is wrong, the rest of this block fails too.
      block = fields.Rest();
      if (!fields.ok() || checksum != FragmentChecksum(checked)) {
        batch.reset();
        on_gap();
        continue;
      }
      const int type = checked.front();
      if (type == kWhole || type == kFirst) batch.emplace();
      if (!batch || type < kWhole || type > kLast) continue;
      batch->append(checked.substr(1));
      if (type == kWhole || type == kLast)
        ReadRawBatch(*std::exchange(batch, std::nullopt), on_row);
    }
  }
}

}  // namespace kerncache::store
