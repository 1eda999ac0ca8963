#include "client/cc/system_calls.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <vector>

namespace kerncache::cc {
namespace {

using Action = SystemCall::Action;

constexpr int kNone = -1;
// Older kernel headers lack these. They are the same on every architecture.
constexpr uint32_t kOpenat2 = 437;
constexpr uint32_t kFaccessat2 = 439;

// The last three are positions of arguments.
struct Signature {
  uint32_t number;
  Action action;
  int directory;
  int path;
  int flags = kNone;
};

// Not lstat and readlink: realpath makes ten of those for each place where GCC looks for a header.
constexpr Signature kSignatures[] = {
    {SYS_openat, Action::kRead, 0, 1, 2},
    {kOpenat2, Action::kRead, 0, 1},
    {SYS_newfstatat, Action::kTest, 0, 1, 3},
    {SYS_statx, Action::kTest, 0, 1, 2},
    {SYS_faccessat, Action::kTest, 0, 1},
    {kFaccessat2, Action::kTest, 0, 1},
    {SYS_execve, Action::kExecute, kNone, 0},
    {SYS_execveat, Action::kExecute, 0, 1},
    {SYS_chdir, Action::kChangeDirectory, kNone, 0},
    {SYS_fchdir, Action::kChangeDirectory, 0, kNone},
#ifdef __x86_64__
    {SYS_open, Action::kRead, kNone, 0, 1},
    {SYS_creat, Action::kWrite, kNone, 0},
    {SYS_stat, Action::kTest, kNone, 0},
    {SYS_access, Action::kTest, kNone, 0},
#endif
};

struct Registers {
  uint64_t number;
  std::array<uint64_t, 4> arguments;
};

#if defined(__x86_64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
Registers Decode(const user_regs_struct& r) { return {r.orig_rax, {r.rdi, r.rsi, r.rdx, r.r10}}; }
#elif defined(__aarch64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
Registers Decode(const user_regs_struct& r) {
  return {r.regs[8], {r.regs[0], r.regs[1], r.regs[2], r.regs[3]}};
}
#endif

sock_filter Load(size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
}

// A program of another architecture passes. It cannot load report_getenv.c, and so is noticed.
std::vector<sock_filter> Filter() {
  const sock_filter pass = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  const sock_filter stop = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE);
  std::vector<sock_filter> filter = {Load(offsetof(seccomp_data, arch)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 1, 0), pass,
                                     Load(offsetof(seccomp_data, nr))};
  for (const Signature& call : kSignatures) {
    std::vector<sock_filter> body = {stop};
    if (call.action == Action::kTest && call.flags != kNone) {  // It may stand for fstat or lstat.
      body = {Load(offsetof(seccomp_data, args) + sizeof(uint64_t) * call.flags),
              BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, 0, 1), pass,
              stop};
    }
    const auto size = static_cast<uint8_t>(body.size());
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call.number, 0, size));
    filter.insert(filter.end(), body.begin(), body.end());
  }
  filter.push_back(pass);
  return filter;
}

// Returns 0 for memory that cannot be read.
uint64_t ReadWord(pid_t thread, uint64_t address) {
  errno = 0;
  const long word = ptrace(PTRACE_PEEKDATA, thread, address, nullptr);
  return errno == 0 ? word : 0;
}

std::string ReadString(pid_t thread, uint64_t address) {
  std::string text;
  for (char block[256];;) {
    // An aligned block lies within one page.
    size_t size = sizeof(block) - address % sizeof(block);
    const iovec ours{block, size};
    const iovec theirs{reinterpret_cast<void*>(address), size};
    if (process_vm_readv(thread, &ours, 1, &theirs, 1, 0) < 0) {  // Some containers forbid it.
      const size_t offset = address % sizeof(uint64_t);
      const uint64_t word = ReadWord(thread, address - offset) >> (8 * offset);
      size = sizeof(word) - offset;
      std::memcpy(block, &word, size);
    }
    const size_t length = strnlen(block, size);
    text.append(block, length);
    if (length < size) return text;
    address += size;
  }
}

}  // namespace

bool StopAtPathCalls() {
  std::vector<sock_filter> filter = Filter();
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  // Without the flag, which not all kernels know, some slow a filtered process down.
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program) ==
              0 ||
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

std::optional<SystemCall> ReadSystemCall(pid_t thread) {
  user_regs_struct raw;
  iovec buffer{&raw, sizeof(raw)};
  if (ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &buffer) != 0) return std::nullopt;
  const auto [number, arguments] = Decode(raw);
  const Signature* signature = std::ranges::find(kSignatures, number, &Signature::number);
  if (signature == std::end(kSignatures)) return std::nullopt;

  SystemCall call{signature->action, AT_FDCWD};
  if (signature->directory != kNone) call.directory = static_cast<int>(arguments[0]);
  if (signature->path != kNone) call.path = ReadString(thread, arguments[signature->path]);
  if (call.action == Action::kRead && signature->flags != kNone) {
    const uint64_t flags = arguments[signature->flags];
    if ((flags & O_ACCMODE) == O_WRONLY || (flags & O_CREAT) != 0) call.action = Action::kWrite;
  }
  if (call.action == Action::kExecute) {
    uint64_t next = arguments[signature->path + 1];
    for (; const uint64_t argument = ReadWord(thread, next); next += sizeof(next)) {
      call.arguments.push_back(ReadString(thread, argument));
    }
  }
  return call;
}

}  // namespace kerncache::cc
