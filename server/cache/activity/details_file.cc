#include "server/cache/activity/details_file.h"

#include <zstd.h>

#include <fstream>
#include <memory>
#include <sstream>

#include "common/units.h"

namespace kerncache::cache {
namespace {

// A run's own limits start afresh after a restart of the daemon, so a file can hold more.
constexpr size_t kMaxDetailsRead = 16 * kMiB;

uint64_t SizeOfFile(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  return error ? 0 : size;
}

}  // namespace

uint64_t AppendDetails(const std::filesystem::path& path, const RunDetails& details) {
  const std::string bytes = details.SerializeAsString();
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> zstd(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(zstd.get(), ZSTD_c_checksumFlag, 1);
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  frame.resize(ZSTD_compress2(zstd.get(), frame.data(), frame.size(), bytes.data(), bytes.size()));

  const uint64_t size = SizeOfFile(path);
  std::ofstream file(path, std::ios::binary | std::ios::app);
  file << frame;
  file.close();
  if (file) return size + frame.size();
  std::error_code ignored;
  std::filesystem::resize_file(path, size, ignored);  // Half a frame would hide the later ones.
  return size;
}

RunDetails ReadDetails(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  RunDetails details;
  size_t room = kMaxDetailsRead;
  std::string_view rest = content.view();
  while (!rest.empty()) {
    const size_t frame_size = ZSTD_findFrameCompressedSize(rest.data(), rest.size());
    const uint64_t size = ZSTD_getFrameContentSize(rest.data(), rest.size());
    if (ZSTD_isError(frame_size) != 0 || size > room) break;
    std::string bytes(size, '\0');
    if (ZSTD_decompress(bytes.data(), size, rest.data(), frame_size) != size ||
        !details.MergeFromString(bytes)) {
      break;
    }
    room -= size;
    rest.remove_prefix(frame_size);
  }
  if (!rest.empty()) details.set_is_partial(true);
  return details;
}

}  // namespace kerncache::cache
