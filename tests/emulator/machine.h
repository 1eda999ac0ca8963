// Runs a grid, one cluster at a time, with a fiber for each thread. Not thread-safe.

#ifndef KERNCACHE_TESTS_EMULATOR_MACHINE_H_
#define KERNCACHE_TESTS_EMULATOR_MACHINE_H_

#include <deque>
#include <functional>
#include <string_view>
#include <vector>

#include "tests/emulator/isa.h"

namespace kerncache::emulator {

struct Grid {
  void (*kernel)(const void* argument);
  const void* argument;
  unsigned blocks, threads, cluster, shared_memory;
};

void Run(const Grid& grid);

// The rest is for instructions.

void Check(bool condition, std::string_view fault);

using Work = std::function<void()>;

// Does it now, or at some later time.
void Defer(Work work);

// Work of one thread that is done only when the thread waits for it.
class WorkGroups {
 public:
  void Add(Work work) { open_.push_back(std::move(work)); }
  void Commit();
  void Await(size_t pending);
  bool idle() const;

 private:
  std::vector<Work> open_;
  std::deque<std::vector<Work>> committed_;
};

WorkGroups& Stores();
WorkGroups& Wgmmas();

// Where the byte at `address` lies, if rows of `width` bytes are swizzled.
inline unsigned Swizzled(unsigned address, unsigned width) {
  return address ^ (address / 128 % (width / 16) * 16);
}

}  // namespace kerncache::emulator

#endif  // KERNCACHE_TESTS_EMULATOR_MACHINE_H_
