#include "server/daemon/daemon.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/paths.h"
#include "common/status.h"
#include "common/units.h"
#include "server/remote/directory/directory_store.h"
#include "server/remote/object_tier.h"
#include "server/store/repair.h"

namespace kerncache::daemon {
namespace {

constexpr absl::Duration kTimeForLastUploads = absl::Seconds(5);

store::Store::Options StoreOptions(const Config& config, const Resources& resources) {
  return {.directory = config.data_dir,
          .budget = config.budget,
          .memory_size = resources.store_memory,
          .index_size = resources.index_memory,
          .max_open_files = resources.store_files};
}

absl::Status PrepareDefaultDataDir(const Config& config) {
  const UserDataDir own = UserDataDir::Choose();
  if (own.path != config.data_dir) return absl::OkStatus();
  KC_RETURN_IF_ERROR(own.Create());
  if (own.import_from.empty()) return absl::OkStatus();
  KC_ASSIGN_OR_RETURN(const store::DataDir directory, store::DataDir::Lock(own.path));
  if (const absl::Status status = directory.CopyIfNew(own.import_from); !status.ok()) {
    Log(LogLevel::kWarning, "starting empty: {}", Message(status));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(Config config) {
  std::unique_ptr<Daemon> daemon(new Daemon(std::move(config)));
  KC_RETURN_IF_ERROR(daemon->Serve());
  return daemon;
}

absl::Status Daemon::Serve() {
  KC_RETURN_IF_ERROR(PrepareDefaultDataDir(config_));
  KC_ASSIGN_OR_RETURN(
      cache_, cache::Cache::Open(StoreOptions(config_, resources_), resources_.in_flight_memory));
  KC_RETURN_IF_ERROR(LockRuntimeDir());
  Reload(config_);
  if (config_.has_remote()) KC_RETURN_IF_ERROR(AttachTier());
  // The path through a descriptor is short enough for a socket, wherever the data is.
  std::vector<std::string> socket_dirs = {config_.runtime_dir};
  const std::filesystem::path inner = cache_->store().directory().path() / kInnerSocketDir;
  inner_sockets_ = Descriptor(open(inner.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (inner_sockets_.valid()) {
    socket_dirs.push_back(fmt::format("/proc/self/fd/{}", inner_sockets_.get()));
  }
  if (!config_.metrics_listen.empty()) {
    KC_ASSIGN_OR_RETURN(metrics_, MetricsServer::Start(config_.metrics_listen, cache_.get()));
  }
  KC_ASSIGN_OR_RETURN(redis_, resp::Server::Start({socket_dirs, config_.redis_listen, config_.tcp,
                                                   &descriptors_, resources_.redis_loops},
                                                  cache_.get()));
  redis_->SetMaxWait(config_.redis_max_wait);
  tuner_ = std::make_unique<tuner::Tuner>(cache_.get(), config_.gpus);
  KC_ASSIGN_OR_RETURN(grpc_,
                      rpc::Server::Start({socket_dirs, config_.listen, config_.tcp, &descriptors_},
                                         cache_.get(), tuner_.get()));
  maintenance_ = std::jthread([this] { MaintainUntilStopped(); });
  last_busy_ = absl::Now();
  return absl::OkStatus();
}

absl::Status Daemon::AttachTier() {
  std::unique_ptr<remote::ObjectStore> objects;
  if (config_.remote.bucket.empty()) {
    objects = std::make_unique<remote::DirectoryStore>(config_.remote);
  } else {
    auto bucket = std::make_unique<remote::Bucket>(config_.remote);
    bucket_ = bucket.get();
    objects = std::move(bucket);
  }
  return cache_->Attach(std::make_unique<remote::ObjectTier>(std::move(objects), config_.remote));
}

Daemon::~Daemon() {
  stopping_.Notify();
  if (cache_ != nullptr) cache_->leases().Close();
  if (tuner_ != nullptr) tuner_->Close();
  maintenance_ = {};
  grpc_.reset();
  tuner_.reset();
  redis_.reset();
  if (cache_ == nullptr || !cache_->store().directory().CheckPresent().ok()) return;
  cache_->Save();
  const v1::FlushResponse left = cache_->Flush(kTimeForLastUploads, [] { return true; });
  if (left.unsent() > 0) {
    Log(LogLevel::kWarning, "{} uploads wait for the next start: {}", left.unsent(), left.reason());
  }
}

absl::Status Daemon::LockRuntimeDir() {
  const std::string& path = config_.runtime_dir;
  std::error_code error;
  const mode_t mask = umask(022);  // Every user has to get through to the sockets.
  std::filesystem::create_directories(path, error);
  umask(mask);
  // Whoever owns the directory can put sockets of their own in place of ours.
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) {
    return absl::FailedPreconditionError(
        fmt::format("cannot create the runtime directory {}: {}", path, error.message()));
  }
  if (status.st_uid != geteuid() && status.st_uid != 0) {
    return absl::FailedPreconditionError(
        fmt::format("the runtime directory {} belongs to another user", path));
  }
  // Other users' entries must not go to this user's directory.
  if (config_.remote.is_personal && chmod(path.c_str(), 0700) != 0) {
    return ErrnoError("cannot close the runtime directory " + path + " to other users");
  }
  runtime_lock_ =
      Descriptor(open((path + "/lock").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!runtime_lock_.valid()) return ErrnoError("cannot write to the runtime directory " + path);
  if (flock(runtime_lock_.get(), LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("the runtime directory {} is in use by another kerncached", path));
}

void Daemon::Reload(const Config& config) {
  SetLogLevel(config.log_level);
  cache_->SetPolicy(config.policy);
  cache_->store().SetBudget(config.budget);
  cache_->admission().SetLimits(config.limits);
  cache_->leases().SetMaxHold(config.max_lease_hold);
  if (redis_ != nullptr) redis_->SetMaxWait(config.redis_max_wait);
  if (bucket_ != nullptr && !config.remote.bucket.empty()) bucket_->SetCredentials(config.remote);
  for (const std::string& warning : config.policy.Warnings())
    Log(LogLevel::kWarning, "{}", warning);
  for (const Setting& setting : AllSettings()) {
    if ((setting.traits & Setting::kReloads) == 0 &&
        config.written.at(setting.key).text != config_.written.at(setting.key).text) {
      Log(LogLevel::kWarning, "the change to {} takes effect only after a restart", setting.key);
    }
  }
}

void Daemon::Tick() {
  cache_->leases().Tick();
  grpc_->Tick();
  cache_->store().usage();

  uint64_t requests = 0;
  uint64_t active = 0;
  for (const cache::Admission::Client& client : cache_->admission().clients()) {
    requests += client.requests;
    active += client.active;
  }
  if (std::exchange(requests_, requests) != requests || active > 0) last_busy_ = absl::Now();
}

std::string Daemon::ReasonToStop() const {
  const bool may_idle = config_.idle_timeout > absl::ZeroDuration();
  if (!may_idle && !inner_sockets_.valid()) return "";
  if (may_idle && absl::Now() - last_busy_ >= config_.idle_timeout) {
    return "it has had no client for " + kerncache::FormatDuration(config_.idle_timeout);
  }
  // A logout removes $XDG_RUNTIME_DIR, and a cleaner of /tmp may remove any file.
  for (const char* socket : {kGrpcSocket, kLoginSocket, kRedisSocket}) {
    if (access((config_.runtime_dir + "/" + socket).c_str(), F_OK) != 0) {
      return "its runtime directory was removed, or a socket in it";
    }
  }
  return std::string(Message(cache_->store().directory().CheckPresent()));
}

void Daemon::MaintainUntilStopped() {
  bool was_ok = true;
  while (!stopping_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    const absl::Status status = cache_->Maintain();
    resources_.TrimHeap();
    if (std::exchange(was_ok, status.ok()) == status.ok()) continue;
    if (status.ok()) {
      Log(LogLevel::kInfo, "the store can be written again");
    } else {
      Log(LogLevel::kWarning, "the store cannot be written: {}", Message(status));
    }
  }
}

absl::Status RepairDataDir(const Config& config) {
  return store::Repair(StoreOptions(config, Resources(config.memory_size)));
}

}  // namespace kerncache::daemon
