#ifndef KERNCACHE_COMMON_DESCRIPTOR_H_
#define KERNCACHE_COMMON_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace kerncache {

// Owns a file descriptor. A negative number stands for none.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_DESCRIPTOR_H_
