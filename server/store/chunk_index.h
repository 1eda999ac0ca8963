// Which chunks are alive. This exists only in memory, rebuilt from the records at each start, so no
// crash can leak a chunk: one that nothing holds is garbage, however it came to be written.

#ifndef KERNCACHE_SERVER_STORE_CHUNK_INDEX_H_
#define KERNCACHE_SERVER_STORE_CHUNK_INDEX_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/store/record.pb.h"

namespace kerncache::store {

class ChunkIndex;

// Keeps chunks alive for an entry, a reader or an upload. Must not outlive its index.
class ChunkHold {
 public:
  ChunkHold() = default;
  ChunkHold(const ChunkHold& other);
  ChunkHold(ChunkHold&& other) noexcept;
  ChunkHold& operator=(ChunkHold other) noexcept;
  ~ChunkHold();

  bool HoldsAnyOf(uint64_t first_id, uint64_t last_id) const;

 private:
  friend class ChunkIndex;

  ChunkIndex* index_ = nullptr;
  absl::InlinedVector<uint64_t, 2> ids_;
};

// Thread-safe.
class ChunkIndex {
 public:
  // What a chunk takes on disk beside its bytes.
  static constexpr uint64_t kOverhead = 48;

  // No chunk in the database may have an id of `next_id` or more.
  explicit ChunkIndex(uint64_t next_id) : next_id_(next_id) {}

  uint64_t next_id() const;

  // Adds the chunk of `piece`, which is in the database, to `hold`.
  void Hold(std::string_view space, const Piece& piece, ChunkHold& hold);

  // If the namespace has a chunk with the digest of `piece`, points `piece` at it and holds it.
  bool HoldEqual(std::string_view space, Piece& piece, ChunkHold& hold);

  // Keeps new uploads from sharing these chunks.
  void Distrust(uint64_t first_id, uint64_t last_id);

  // A chunk that is being written counts as live.
  bool IsLive(uint64_t id) const;

  uint64_t LiveBytes(uint64_t first_id, uint64_t last_id) const;
  std::vector<std::pair<std::string, uint64_t>> LiveBytesByNamespace() const;

 private:
  friend class ChunkHold;

  using Digest = std::array<char, 32>;

  struct Space {
    uint64_t bytes = 0;
    absl::flat_hash_map<uint64_t, uint64_t> id_by_digest_start;
  };

  struct Chunk {
    Digest digest;
    Space* space;
    uint32_t stored_size;
    uint32_t holds;
  };

  void Retain(const ChunkHold& hold);
  void Release(const ChunkHold& hold);
  void Unlist(uint64_t id, const Chunk& chunk) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void AddTo(ChunkHold& hold, uint64_t id, Chunk& chunk) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  mutable absl::Mutex mu_;
  uint64_t next_id_ ABSL_GUARDED_BY(mu_);
  absl::node_hash_map<std::string, Space> spaces_ ABSL_GUARDED_BY(mu_);
  absl::btree_map<uint64_t, Chunk> chunks_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_CHUNK_INDEX_H_
