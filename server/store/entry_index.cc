#include "server/store/entry_index.h"

#include <algorithm>
#include <limits>

#include "common/status.h"
#include "common/time.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

constexpr uint64_t EntryIndex::Totals::*kAmounts[] = {
    &EntryIndex::Totals::entries,      &EntryIndex::Totals::size,
    &EntryIndex::Totals::record_bytes, &EntryIndex::Totals::pinned_bytes,
    &EntryIndex::Totals::memory,       &EntryIndex::Totals::pinned_memory};

absl::Duration Credit(absl::Duration cost) { return std::min(60 * cost, absl::Hours(7 * 24)); }

// How many keys are copied out at a time.
constexpr size_t kKeysPerStep = 1000;

// A list of candidates costs one pass over the namespace, so it grows with the namespace.
size_t MaxCandidates(size_t entries) { return 64 + entries / 32; }

}  // namespace

uint64_t EntryIndex::RecordBytes(std::string_view key, size_t row_size) {
  constexpr uint64_t kOverhead = 64;
  return 2 * key.size() + row_size + kOverhead;
}

uint64_t EntryIndex::MemoryOf(std::string_view key, bool expires, size_t chunks) {
  // The slot and the table's pointer to it, the checksum in LiveRecords, and RocksDB's filter and
  // index.
  constexpr uint64_t kOverhead = 216;
  constexpr uint64_t kRankOverhead = 80;
  const uint64_t rank = key.size() + kRankOverhead;
  return kOverhead + key.size() + (expires ? rank : 0) + rank / 32 + chunks * sizeof(uint64_t);
}

EntryIndex::Totals EntryIndex::TotalsOf(std::string_view key, const Slot& slot) {
  const uint64_t memory = MemoryOf(key, slot.expire_us != kNever, slot.chunks.size());
  const uint64_t with_chunks = memory + slot.chunks.size() * ChunkIndex::kMemory;
  return {1,
          slot.size,
          slot.record_bytes,
          slot.pinned_bytes,
          memory,
          slot.pinned_bytes == 0 ? 0 : with_chunks};
}

std::optional<LiveRecords::Position> EntryIndex::Insert(std::string_view key,
                                                        const v1::Entry& entry, size_t row_size,
                                                        LiveRecords::Position position,
                                                        ChunkHold chunks) {
  const absl::MutexLock lock(&mu_);
  Space& space = spaces_[std::string(NamespaceOf(key))];
  const auto [found, is_new] = space.slots.try_emplace(AbslView(key));
  auto& [owned_key, slot] = *found;
  std::optional<LiveRecords::Position> replaced;
  if (!is_new) {
    Subtract(space, owned_key, slot);
    replaced = slot.position;
  }
  if (by_position_.size() <= position) by_position_.resize(position + 1);
  by_position_[position] = &*found;
  slot.position = position;
  slot.serial = ++insertions_;
  slot.checksum = entry.checksum();
  slot.size = entry.size();
  slot.record_bytes = RecordBytes(key, row_size);
  slot.pinned_bytes = entry.pinned() ? entry.stored_size() + slot.record_bytes : 0;
  slot.credit_us = absl::ToInt64Microseconds(Credit(FromProto(entry.cost())));
  slot.expire_us =
      entry.has_expire_time() ? absl::ToUnixMicros(FromProto(entry.expire_time())) : kNever;
  slot.use_us = absl::ToUnixMicros(FromProto(entry.create_time()));
  slot.hits = 0;
  slot.use_is_new = false;
  slot.chunks = std::move(chunks);

  const Totals added = TotalsOf(key, slot);
  for (const auto amount : kAmounts) space.totals.*amount += added.*amount;
  if (slot.expire_us != kNever) by_expiry_.emplace(slot.expire_us, owned_key);
  ConsiderForEviction(space, owned_key, slot);
  return replaced;
}

std::optional<LiveRecords::Position> EntryIndex::Erase(std::string_view key) {
  const absl::MutexLock lock(&mu_);
  const Slot* slot = FindSlot(key);
  if (slot == nullptr) return std::nullopt;
  const LiveRecords::Position position = slot->position;
  Space& space = spaces_.find(NamespaceOf(key))->second;
  Subtract(space, key, *slot);
  space.slots.erase(AbslView(key));
  return position;
}

void EntryIndex::Clear() {
  const absl::MutexLock lock(&mu_);
  spaces_.clear();
  by_expiry_.clear();
  by_position_.clear();
}

void EntryIndex::Subtract(Space& space, std::string_view key, const Slot& slot) {
  const Totals removed = TotalsOf(key, slot);
  for (const auto amount : kAmounts) space.totals.*amount -= removed.*amount;
  by_position_[slot.position] = nullptr;
  if (slot.expire_us != kNever) by_expiry_.erase({slot.expire_us, std::string(key)});
}

EntryIndex::Slot* EntryIndex::FindSlot(std::string_view key) {
  const auto space = spaces_.find(NamespaceOf(key));
  if (space == spaces_.end()) return nullptr;
  const auto slot = space->second.slots.find(AbslView(key));
  return slot == space->second.slots.end() ? nullptr : &slot->second;
}

EntryIndex::Slot* EntryIndex::FindUnexpired(std::string_view key, absl::Time now) {
  Slot* slot = FindSlot(key);
  return slot != nullptr && absl::ToUnixMicros(now) < slot->expire_us ? slot : nullptr;
}

EntryIndex::Totals EntryIndex::TotalsOf(std::string_view key, absl::Time now) {
  const absl::ReaderMutexLock lock(&mu_);
  const Slot* slot = FindUnexpired(key, now);
  return slot == nullptr ? Totals() : TotalsOf(key, *slot);
}

std::optional<EntryIndex::Found> EntryIndex::Find(std::string_view key, absl::Time now) {
  const absl::ReaderMutexLock lock(&mu_);
  const Slot* slot = FindUnexpired(key, now);
  if (slot == nullptr) return std::nullopt;
  return Found{slot->serial, slot->checksum, slot->use(), slot->chunks};
}

std::optional<EntryIndex::Found> EntryIndex::Touch(std::string_view key, absl::Time now) {
  const absl::ReaderMutexLock lock(&mu_);
  Slot* slot = FindUnexpired(key, now);
  if (slot == nullptr) return std::nullopt;
  slot->use_us.store(absl::ToUnixMicros(now), std::memory_order_relaxed);
  ++slot->hits;
  if (!slot->use_is_new && !slot->use_is_new.exchange(true)) {
    const absl::MutexLock touched_lock(&touched_mu_);
    touched_.push_back(slot->position);
  }
  return Found{slot->serial, slot->checksum, slot->use(), slot->chunks};
}

bool EntryIndex::RestoreUse(std::string_view key, Use use) {
  const absl::MutexLock lock(&mu_);
  Slot* slot = FindSlot(key);
  if (slot != nullptr && use.time >= slot->use().time) {
    slot->use_us = absl::ToUnixMicros(use.time);
    slot->hits = use.hits;
  }
  return slot != nullptr;
}

std::vector<std::pair<std::string, Use>> EntryIndex::TakeNewUses() {
  const absl::ReaderMutexLock lock(&mu_);
  const absl::MutexLock touched_lock(&touched_mu_);
  std::vector<std::pair<std::string, Use>> uses;
  for (; !touched_.empty() && uses.size() < kKeysPerStep; touched_.pop_back()) {
    auto* entry = by_position_[touched_.back()];
    if (entry != nullptr && entry->second.use_is_new.exchange(false)) {
      uses.emplace_back(entry->first, entry->second.use());
    }
  }
  return uses;
}

std::optional<std::string> EntryIndex::LeastValuable(std::string_view name) {
  const absl::MutexLock lock(&mu_);
  const auto found = spaces_.find(name);
  if (found == spaces_.end()) return std::nullopt;
  Space& space = found->second;
  while (true) {
    if (space.candidates.empty()) ListCandidates(space);
    if (space.candidates.empty()) return std::nullopt;
    const auto [listed_worth, key] = *space.candidates.begin();
    const Slot* slot = FindSlot(key);
    if (slot != nullptr && slot->pinned_bytes == 0 && slot->worth() <= listed_worth) return key;
    space.candidates.erase(space.candidates.begin());
    if (slot != nullptr) ConsiderForEviction(space, key, *slot);
  }
}

// Keeps it true that no entry outside the list is worth less than one inside.
void EntryIndex::ConsiderForEviction(Space& space, const std::string& key, const Slot& slot) {
  Ranking& list = space.candidates;
  if (slot.pinned_bytes != 0 || list.empty() || slot.worth() >= list.rbegin()->first) return;
  list.emplace(slot.worth(), key);
  if (list.size() > MaxCandidates(space.slots.size())) list.erase(std::prev(list.end()));
}

void EntryIndex::ListCandidates(Space& space) {
  std::vector<std::pair<int64_t, const std::string*>> all;
  for (const auto& [key, slot] : space.slots) {
    if (slot.pinned_bytes == 0) all.emplace_back(slot.worth(), &key);
  }
  const auto end = all.begin() + std::min(all.size(), MaxCandidates(space.slots.size()));
  std::nth_element(all.begin(), end, all.end());
  for (auto it = all.begin(); it != end; ++it) space.candidates.emplace(it->first, *it->second);
}

std::vector<std::string> EntryIndex::KeysOutside(const std::vector<bool>& positions) const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<std::string> keys;
  for (const auto* entry : by_position_) {
    if (entry != nullptr && !positions[entry->second.position]) keys.push_back(entry->first);
  }
  return keys;
}

std::vector<std::string> EntryIndex::Expired(absl::Time now) const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<std::string> keys;
  for (const auto& [expire_us, key] : by_expiry_) {
    if (expire_us > absl::ToUnixMicros(now) || keys.size() == kKeysPerStep) break;
    keys.push_back(key);
  }
  return keys;
}

std::vector<std::string> EntryIndex::Holding(const std::vector<uint64_t>& ids) const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<std::string> keys;
  for (const auto& [name, space] : spaces_) {
    for (const auto& [key, slot] : space.slots) {
      if (slot.chunks.HoldsAnyOf(ids)) keys.push_back(key);
    }
  }
  return keys;
}

std::map<std::string, EntryIndex::Totals, std::less<>> EntryIndex::totals() const {
  const absl::ReaderMutexLock lock(&mu_);
  std::map<std::string, Totals, std::less<>> totals;
  for (const auto& [name, space] : spaces_) totals.emplace(name, space.totals);
  return totals;
}

}  // namespace kerncache::store
