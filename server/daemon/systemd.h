// The daemon's side of sd_notify(3). Without systemd, nothing happens.

#ifndef KERNCACHE_SERVER_DAEMON_SYSTEMD_H_
#define KERNCACHE_SERVER_DAEMON_SYSTEMD_H_

#include <string_view>

namespace kerncache::daemon {

// Sends a state, such as "READY=1". Never blocks for more than a second.
void NotifySystemd(std::string_view state);

// Whether systemd expects "WATCHDOG=1" from this process.
bool HasWatchdog();

}  // namespace kerncache::daemon

#endif  // KERNCACHE_SERVER_DAEMON_SYSTEMD_H_
