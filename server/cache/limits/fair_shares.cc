#include "server/cache/limits/fair_shares.h"

#include <algorithm>
#include <utility>

namespace kerncache::cache {

Charge FairShares::Open(const std::string& account) {
  const absl::MutexLock lock(&mu_);
  Charge charge;
  charge.shares_ = this;
  charge.account_ = &accounts_[account];
  return charge;
}

Charge& Charge::operator=(Charge&& other) noexcept {
  Shrink(0);
  shares_ = other.shares_;
  account_ = other.account_;
  size_ = std::exchange(other.size_, 0);
  return *this;
}

bool Charge::TryGrow(uint64_t size, Limit limit) {
  const uint64_t more = size - size_;
  const uint64_t free = shares_->total_ - std::min(shares_->total_, shares_->held_ + more);
  const bool is_alone = account_->held == size_ && free > 0;
  if (account_->held + more > std::max<double>(limit.floor, limit.ratio * free) && !is_alone) {
    return false;
  }
  account_->held += more;
  shares_->held_ += more;
  size_ = size;
  return true;
}

bool Charge::TryResize(uint64_t size, Limit limit) {
  Shrink(size);
  if (size == size_) return true;
  const absl::MutexLock lock(&shares_->mu_);
  return TryGrow(size, limit);
}

bool Charge::Resize(uint64_t size, Limit limit, absl::FunctionRef<bool()> give_up) {
  Shrink(size);
  if (size == size_) return true;
  const absl::MutexLock lock(&shares_->mu_);
  std::list<absl::CondVar*>& queue = account_->queue;
  if (queue.empty() && TryGrow(size, limit)) return true;

  absl::CondVar wake_up;
  const auto position = queue.insert(queue.end(), &wake_up);
  for (bool stop = false; !stop && !(position == queue.begin() && TryGrow(size, limit));) {
    // A release by another account sends no signal, so the first waiter polls often.
    wake_up.WaitWithTimeout(&shares_->mu_,
                            absl::Milliseconds(position == queue.begin() ? 20 : 1000));
    shares_->mu_.Unlock();
    stop = give_up();
    shares_->mu_.Lock();
  }
  queue.erase(position);
  if (!queue.empty()) queue.front()->Signal();
  return size == size_;
}

void Charge::Shrink(uint64_t size) {
  if (size >= size_) return;
  const absl::MutexLock lock(&shares_->mu_);
  account_->held -= size_ - size;
  shares_->held_ -= size_ - size;
  size_ = size;
  if (!account_->queue.empty()) account_->queue.front()->Signal();
}

bool Charge::AccountIsWithin(Limit limit) const {
  const absl::MutexLock lock(&shares_->mu_);
  const uint64_t free = shares_->total_ - std::min(shares_->total_, shares_->held_);
  return account_->held <= std::max<double>(limit.floor, limit.ratio * free);
}

}  // namespace kerncache::cache
