#include "server/store/entry_index.h"

#include <algorithm>
#include <limits>

#include "common/status.h"
#include "common/time.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

absl::Duration Credit(absl::Duration cost) { return std::min(60 * cost, absl::Hours(7 * 24)); }

// A list of candidates costs one pass over the namespace, so it grows with the namespace.
size_t MaxCandidates(size_t entries) { return 64 + entries / 32; }

}  // namespace

uint64_t EntryIndex::RecordBytes(std::string_view key, size_t row_size) {
  constexpr uint64_t kOverhead = 64;
  return 2 * key.size() + row_size + kOverhead;
}

void EntryIndex::Insert(std::string_view key, const v1::Entry& entry, size_t row_size,
                        ChunkHold chunks) {
  const absl::MutexLock lock(&mu_);
  Space& space = spaces_[std::string(NamespaceOf(key))];
  const auto [place, is_new] = space.slots.try_emplace(AbslView(key));
  auto& [owned_key, slot] = *place;
  if (!is_new) Discount(space, owned_key, slot);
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

  ++space.totals.entries;
  space.totals.size += slot.size;
  space.totals.record_bytes += slot.record_bytes;
  space.totals.pinned_bytes += slot.pinned_bytes;
  if (slot.expire_us != kNever) by_expiry_.emplace(slot.expire_us, owned_key);
  Nominate(space, owned_key, slot);
}

void EntryIndex::Erase(std::string_view key) {
  const absl::MutexLock lock(&mu_);
  const Slot* slot = FindSlot(key);
  if (slot == nullptr) return;
  Space& space = spaces_.find(NamespaceOf(key))->second;
  Discount(space, key, *slot);
  space.slots.erase(AbslView(key));
}

void EntryIndex::Discount(Space& space, std::string_view key, const Slot& slot) {
  --space.totals.entries;
  space.totals.size -= slot.size;
  space.totals.record_bytes -= slot.record_bytes;
  space.totals.pinned_bytes -= slot.pinned_bytes;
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
    touched_.emplace_back(key);
  }
  return Found{slot->serial, slot->checksum, slot->use(), slot->chunks};
}

void EntryIndex::RestoreUse(std::string_view key, Use use) {
  const absl::MutexLock lock(&mu_);
  Slot* slot = FindSlot(key);
  if (slot == nullptr || use.time < slot->use().time) return;
  slot->use_us = absl::ToUnixMicros(use.time);
  slot->hits = use.hits;
}

std::vector<std::pair<std::string, Use>> EntryIndex::TakeNewUses() {
  std::vector<std::string> keys;
  {
    const absl::MutexLock lock(&touched_mu_);
    keys.swap(touched_);
  }
  std::vector<std::pair<std::string, Use>> uses;
  for (std::string& key : keys) {
    const absl::ReaderMutexLock lock(&mu_);
    Slot* slot = FindSlot(key);
    if (slot != nullptr && slot->use_is_new.exchange(false)) {
      uses.emplace_back(std::move(key), slot->use());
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
    if (slot != nullptr) Nominate(space, key, *slot);
  }
}

// Keeps it true that no entry outside the list is worth less than one inside.
void EntryIndex::Nominate(Space& space, const std::string& key, const Slot& slot) {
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

std::vector<std::string> EntryIndex::Keys() const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<std::string> keys;
  for (const auto& [name, space] : spaces_) {
    for (const auto& [key, slot] : space.slots) keys.push_back(key);
  }
  return keys;
}

std::vector<std::string> EntryIndex::Expired(absl::Time now) const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<std::string> keys;
  for (const auto& [expire_us, key] : by_expiry_) {
    if (expire_us > absl::ToUnixMicros(now)) break;
    keys.push_back(key);
  }
  return keys;
}

std::vector<std::string> EntryIndex::Holding(uint64_t first_id, uint64_t last_id) const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<std::string> keys;
  for (const auto& [name, space] : spaces_) {
    for (const auto& [key, slot] : space.slots) {
      if (slot.chunks.HoldsAnyOf(first_id, last_id)) keys.push_back(key);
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
