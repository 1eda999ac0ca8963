#include "server/remote/object.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/units.h"
#include "fmt/core.h"
#include "server/cache/access.h"
#include "server/store/encoding.h"

namespace kerncache::remote {
namespace {

constexpr size_t kSizeSize = 8;
constexpr size_t kSignatureSize = 32;
constexpr uint64_t kMaxRecordSize = 32 * kMiB;

bool IsPlain(char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); }

// A configured name is plain, and starts with a letter or digit. A user's own may be any text.
std::string NamespacePrefix(const std::string& space) {
  if (space == cache::kTunedNamespace) return "v1/_tuned/";
  if (absl::ascii_isalnum(space[0]) && std::ranges::all_of(space, IsPlain)) {
    return fmt::format("v1/{}/", space);
  }
  return fmt::format("v1/_{:.32}/", Sha256Hex(space));
}

// Whether `name` is "v1/", a namespace, `folder`, and a path of hexadecimal digits that ends with a
// whole SHA-256.
bool IsInFolder(std::string_view name, std::string_view folder) {
  constexpr size_t kDigestDigits = 64;
  if (!name.starts_with(kFormatPrefix)) return false;
  name.remove_prefix(std::string_view{kFormatPrefix}.size());
  name.remove_prefix(std::ranges::find_if_not(name, IsPlain) - name.begin());
  return name.starts_with(folder) && name.size() - name.rfind('/') == kDigestDigits + 1 &&
         name.find_first_not_of("0123456789abcdef/", folder.size()) == std::string_view::npos;
}

std::string Sign(std::string_view record, std::string_view secret) {
  const std::string message = fmt::format("kerncache entry 1\n{}", record);
  std::string signature(kSignatureSize, '\0');
  HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
       reinterpret_cast<const unsigned char*>(message.data()), message.size(),
       reinterpret_cast<unsigned char*>(signature.data()), nullptr);
  return signature;
}

}  // namespace

std::string EntriesPrefix(const std::string& space, const std::optional<std::string>& config_hash) {
  const std::string entries = NamespacePrefix(space) + "entries/";
  return config_hash ? fmt::format("{}{:.16}/", entries, Sha256Hex(*config_hash)) : entries;
}

std::string EntryObject(const v1::Key& key) {
  return EntriesPrefix(key.namespace_(), key.config_hash()) + Sha256Hex(store::EncodeKey(key));
}

std::string LeaseObject(const v1::Key& key) {
  return NamespacePrefix(key.namespace_()) + "leases/" + Sha256Hex(store::EncodeKey(key));
}

bool IsEntryObject(std::string_view name) { return IsInFolder(name, "/entries/"); }

bool IsLeaseOrProbeObject(std::string_view name) {
  return IsInFolder(name, "/leases/") ||
         (name.starts_with(kProbePrefix) && name.rfind('/') + 1 == std::strlen(kProbePrefix));
}

std::string RandomName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string SecretCheck(std::string_view secret) { return Sha256Hex(Sign("", secret)) + "\n"; }

std::string EncodeHead(const store::Record& record, std::string_view secret) {
  const std::string bytes = record.SerializeAsString();
  return store::EncodeNumber(bytes.size()) + bytes + Sign(bytes, secret);
}

absl::Status ObjectParser::ReadHead(std::string_view& input) {
  if (record_ || !Gather(input, kSizeSize)) return absl::OkStatus();
  const uint64_t size = store::DecodeNumber(buffer_);
  if (size > kMaxRecordSize) return absl::DataLossError("it is not one of kerncache's objects");
  if (!Gather(input, kSizeSize + size + kSignatureSize)) return absl::OkStatus();

  const std::string_view bytes = std::string_view{buffer_}.substr(kSizeSize, size);
  if (CRYPTO_memcmp(Sign(bytes, secret_).data(), bytes.data() + size, kSignatureSize) != 0) {
    return absl::DataLossError(
        "its signature is wrong: it was altered, or made with another secret");
  }
  store::Record record;
  if (!record.ParseFromArray(bytes.data(), static_cast<int>(size)) ||
      EntryObject(record.entry().key()) != name_) {
    return absl::DataLossError("it was signed for another key");
  }
  record_ = std::move(record);
  buffer_.clear();
  return absl::OkStatus();
}

absl::Status ObjectParser::ReadPieces(std::string_view input,
                                      absl::FunctionRef<absl::Status(std::string_view)> on_piece) {
  for (; !done(); ++next_piece_) {
    const store::Piece& piece = record_->pieces(next_piece_);
    std::string bytes = piece.data();
    if (bytes.empty()) {
      if (!Gather(input, piece.stored_size())) return absl::OkStatus();
      KC_ASSIGN_OR_RETURN(bytes, store::DecodeChunk(piece, buffer_));
      buffer_.clear();
    }
    KC_RETURN_IF_ERROR(on_piece(bytes));
  }
  return input.empty() ? absl::OkStatus() : absl::DataLossError("it goes on past its end");
}

bool ObjectParser::Gather(std::string_view& input, size_t size) {
  const std::string_view taken = input.substr(0, size - std::min(size, buffer_.size()));
  buffer_ += taken;
  input.remove_prefix(taken.size());
  return buffer_.size() >= size;
}

}  // namespace kerncache::remote
