#include "client/cc/capture.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <termios.h>

#include <algorithm>
#include <cstdlib>

#include "common/status.h"

namespace kerncache::cc {

absl::StatusOr<Capture> Capture::InFile() {
  Descriptor file(memfd_create("output", MFD_CLOEXEC));
  if (!file.valid()) return ErrnoError("memfd_create");
  return Capture(std::move(file));
}

absl::StatusOr<Capture> Capture::InTerminalLike(int terminal) {
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Descriptor master(posix_openpt(kFlags | O_NONBLOCK));
  const char* name =
      master.valid() && unlockpt(master.get()) == 0 ? ptsname(master.get()) : nullptr;
  Descriptor sink(name == nullptr ? -1 : open(name, kFlags));
  termios modes{};
  if (!sink.valid() || tcgetattr(sink.get(), &modes) != 0) {
    return ErrnoError("cannot open a terminal for the compiler");
  }
  cfmakeraw(&modes);  // The real terminal will translate the ends of lines.
  tcsetattr(sink.get(), TCSANOW, &modes);
  if (winsize size{}; ioctl(terminal, TIOCGWINSZ, &size) == 0) ioctl(sink.get(), TIOCSWINSZ, &size);
  return Capture(std::move(sink), std::move(master));
}

void Capture::CollectUntilReadable(int descriptor) {
  if (!master_.valid()) return;
  pollfd both[] = {{descriptor, POLLIN}, {master_.get(), POLLIN}};
  while (TEMP_FAILURE_RETRY(poll(both, 2, -1)) > 0 && both[0].revents == 0) CollectAvailable();
}

void Capture::CollectAvailable() {
  char buffer[4096];
  for (ssize_t size = 0; (size = read(master_.get(), buffer, sizeof(buffer))) > 0;) {
    text_.append(buffer, size);
  }
}

std::string Capture::Take() {
  if (master_.valid()) {
    CollectAvailable();
  } else {
    text_.resize(std::max<off_t>(lseek(sink(), 0, SEEK_END), 0));
    text_.resize(std::max<ssize_t>(pread(sink(), text_.data(), text_.size(), 0), 0));
  }
  return std::move(text_);
}

}  // namespace kerncache::cc
