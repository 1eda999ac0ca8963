// One node's mount of a network file system, for tests: a FUSE view of a local directory, with a
// delay in each call, faults on demand, and the kernel's caches of names, absences and attributes.
// Several mounts of one directory see each other's changes as late as NFS clients may.
//
//   network_fs BACKING_DIR MOUNT_POINT CONTROL_FILE CACHE_SECONDS

#define FUSE_USE_VERSION 31

#include <dirent.h>
#include <fcntl.h>
#include <fuse.h>
#include <fuse_lowlevel.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <string>

namespace {

// The control file, which tests/support/network_fs.py maps too.
struct Control {
  std::atomic<int> delay_us;
  std::atomic<int> frozen;       // While set, no call returns.
  std::atomic<int> write_error;  // The errno of every call that would take space.
  std::atomic<int> stale_every;  // Every so many opens and reads fail with ESTALE.
  std::atomic<int> clock_skew;   // Seconds, added to the times of the files written here.
  std::atomic<int> calls;        // Counts all but the reading, writing and closing of open files.
};

Control* control = nullptr;
fuse_session* session = nullptr;

void Travel(bool is_metadata = true) {
  if (is_metadata) ++control->calls;
  usleep(control->delay_us);
  while (control->frozen != 0 && fuse_session_exited(session) == 0) usleep(10'000);
}

// The process works in the backing directory.
std::string Local(const char* path) { return std::string(".") + path; }

int Result(ssize_t result) { return result < 0 ? -errno : static_cast<int>(result); }

int Handle(const fuse_file_info* file) { return static_cast<int>(file->fh); }

int WriteError() { return -control->write_error; }

bool IsStale() {
  static std::atomic<int> count = 0;
  const int every = control->stale_every;
  return every > 0 && ++count % every == 0;
}

// As on Lustre, a file's time is its writer's.
int Touch(int file) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  now.tv_sec += control->clock_skew;
  const timespec times[] = {now, now};
  return Result(futimens(file, times));
}

int Open(const char* path, mode_t mode, fuse_file_info* file) {
  Travel();
  if ((file->flags & O_CREAT) != 0 && WriteError() != 0) return WriteError();
  if (IsStale()) return -ESTALE;
  const int opened = Result(open(Local(path).c_str(), file->flags, mode));
  file->fh = opened;
  return opened < 0 ? opened : 0;
}

int List(const char* path, void* names, fuse_fill_dir_t add, off_t, fuse_file_info*,
         fuse_readdir_flags) {
  Travel();
  DIR* directory = opendir(Local(path).c_str());
  if (directory == nullptr) return -errno;
  while (const dirent* each = readdir(directory)) {
    struct stat status {};
    status.st_mode = DTTOIF(each->d_type);
    add(names, each->d_name, &status, 0, fuse_fill_dir_flags());
  }
  return closedir(directory);
}

fuse_operations Operations() {
  fuse_operations all{};
  all.init = [](fuse_conn_info*, fuse_config* config) -> void* {
    config->hard_remove = 1;
    return nullptr;
  };
  all.getattr = [](const char* path, struct stat* status, fuse_file_info* file) {
    Travel();
    return Result(file != nullptr ? fstat(Handle(file), status)
                                  : lstat(Local(path).c_str(), status));
  };
  all.mkdir = [](const char* path, mode_t mode) {
    Travel();
    return WriteError() != 0 ? WriteError() : Result(mkdir(Local(path).c_str(), mode));
  };
  all.unlink = [](const char* path) {
    Travel();
    return WriteError() == -EROFS ? -EROFS : Result(unlink(Local(path).c_str()));
  };
  all.rmdir = [](const char* path) {
    Travel();
    return Result(rmdir(Local(path).c_str()));
  };
  all.rename = [](const char* from, const char* to, unsigned) {
    Travel();
    return Result(rename(Local(from).c_str(), Local(to).c_str()));
  };
  all.link = [](const char* from, const char* to) {
    Travel();
    return Result(link(Local(from).c_str(), Local(to).c_str()));
  };
  all.chmod = [](const char* path, mode_t mode, fuse_file_info*) {
    Travel();
    return Result(chmod(Local(path).c_str(), mode));
  };
  all.utimens = [](const char* path, const timespec* times, fuse_file_info*) {
    Travel();
    return Result(utimensat(AT_FDCWD, Local(path).c_str(), times, 0));
  };
  all.create = Open;
  all.open = [](const char* path, fuse_file_info* file) { return Open(path, 0, file); };
  all.read = [](const char*, char* bytes, size_t size, off_t offset, fuse_file_info* file) {
    Travel(/*is_metadata=*/false);
    return IsStale() ? -ESTALE : Result(pread(Handle(file), bytes, size, offset));
  };
  all.write = [](const char*, const char* bytes, size_t size, off_t offset, fuse_file_info* file) {
    Travel(/*is_metadata=*/false);
    if (WriteError() != 0) return WriteError();
    const int written = Result(pwrite(Handle(file), bytes, size, offset));
    Touch(Handle(file));
    return written;
  };
  all.flush = [](const char*, fuse_file_info*) {
    Travel(/*is_metadata=*/false);
    return 0;
  };
  all.release = [](const char*, fuse_file_info* file) { return close(Handle(file)); };
  all.readdir = List;
  return all;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  void* mapped =
      mmap(nullptr, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[3], O_RDWR), 0);
  if (mapped == MAP_FAILED) return 2;
  control = static_cast<Control*>(mapped);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  umask(0);

  std::string caches = "-o";
  for (const char* cache : {"attr", ",entry", ",negative"}) {
    caches.append(cache).append("_timeout=").append(argv[4]);
  }
  char* words[] = {argv[0], caches.data()};
  fuse_args arguments = FUSE_ARGS_INIT(2, words);
  const fuse_operations operations = Operations();
  fuse* mount = fuse_new(&arguments, &operations, sizeof(operations), nullptr);
  if (mount == nullptr || chdir(argv[1]) != 0 || fuse_mount(mount, argv[2]) != 0) return 1;
  session = fuse_get_session(mount);
  fuse_set_signal_handlers(session);
  fuse_loop_mt(mount, 0);
  fuse_unmount(mount);
  return 0;
}
