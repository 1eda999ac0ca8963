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
#include "absl/functional/function_ref.h"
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

  // `ids` are in order.
  bool HoldsAnyOf(const std::vector<uint64_t>& ids) const;
  size_t size() const { return ids_.size(); }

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

  // What it takes in this index, with the slack of the containers.
  static constexpr uint64_t kMemory = 112;

  struct Totals {
    uint64_t bytes = 0;
    uint64_t chunks = 0;
  };

  // Hands out no id below `id` from now on.
  void SkipTo(uint64_t id);
  uint64_t next_id() const;

  // Adds the chunk of `piece`, which is in the database, to `hold`.
  void Hold(std::string_view space, const Piece& piece, ChunkHold& hold);

  // If the namespace has a chunk with the digest of `piece`, points `piece` at it and holds it.
  bool HoldEqual(std::string_view space, Piece& piece, ChunkHold& hold);

  // Keeps new uploads from sharing this chunk.
  void StopSharing(uint64_t id);

  // A chunk that is being written counts as live.
  bool IsLive(uint64_t id) const;

  uint64_t LiveBytes(uint64_t first_id, uint64_t last_id) const;
  std::vector<uint64_t> LiveIds(absl::FunctionRef<bool(uint64_t)> wanted) const;  // In order.
  std::vector<std::pair<std::string, Totals>> totals() const;                     // By namespace.

 private:
  friend class ChunkHold;

  using Digest = std::array<char, 32>;

  struct Space {
    Totals totals;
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
  uint64_t next_id_ ABSL_GUARDED_BY(mu_) = 1;
  absl::node_hash_map<std::string, Space> spaces_ ABSL_GUARDED_BY(mu_);
  absl::btree_map<uint64_t, Chunk> chunks_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_CHUNK_INDEX_H_
