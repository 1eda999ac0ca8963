// How the daemon divides its memory and its descriptors among its parts.

#ifndef KERNCACHE_SERVER_DAEMON_RESOURCES_H_
#define KERNCACHE_SERVER_DAEMON_RESOURCES_H_

#include <cstdint>

namespace kerncache::daemon {

struct Resources {
  // Follows from memory_size and from this process's limit on open files.
  explicit Resources(uint64_t memory_size);

  // Returns freed memory to the system if the process is nearing its bound.
  void TrimHeap() const;

  uint64_t store_memory;      // The index, and hot values in what that leaves.
  uint64_t index_memory;      // The most of that for the index.
  uint64_t in_flight_memory;  // Connections, calls, unread replies and unfinished puts.
  uint64_t trim_above;

  int store_files;
  int redis_loops;
  int connection_files;
};

}  // namespace kerncache::daemon

#endif  // KERNCACHE_SERVER_DAEMON_RESOURCES_H_
