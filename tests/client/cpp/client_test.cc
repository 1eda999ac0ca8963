// The client library against the real daemon.

#include "kerncache/client.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "client/cpp/connection.h"
#include "client/cpp/staging.h"
#include "common/units.h"
#include "gtest/gtest.h"
#include "kerncache/launcher.h"

namespace kerncache {
namespace {

namespace fs = std::filesystem;

v1::Key Key(const std::string& name) {
  v1::Key key;
  key.set_name(name);
  return key;
}

// Random runs, some of which compress.
std::string RandomBytes(std::mt19937& random, size_t size) {
  std::string bytes;
  while (bytes.size() < size) {
    const bool compressible = random() % 2 == 0;
    for (size_t left = random() % (2 * kMiB); left > 0 && bytes.size() < size; --left) {
      bytes += compressible ? 'x' : static_cast<char>(random());
    }
  }
  return bytes;
}

class ClientTest : public testing::Test {
 protected:
  void SetUp() override { Start(); }

  void TearDown() override {
    Kill();
    fs::remove_all(root_);
  }

  static fs::path MakeRoot() {
    std::string path = "/tmp/kc-XXXXXX";
    return mkdtemp(path.data());
  }

  void Start() {
    const std::string data = root_ / "data";
    const std::string run = root_ / "run";
    const char* argv[] = {KERNCACHED,  "--data-dir", data.c_str(), "--runtime-dir",
                          run.c_str(), "--gpus",     "none",       nullptr};
    ASSERT_EQ(posix_spawn(&daemon_, argv[0], nullptr, nullptr, const_cast<char**>(argv), nullptr),
              0);
    for (int tries = 0; !Client(options_).Describe(Key("any")).ok(); ++tries) {
      ASSERT_LT(tries, 3000) << "the daemon does not serve";
      absl::SleepFor(absl::Milliseconds(10));
    }
  }

  void Kill() {
    if (daemon_ == 0) return;
    kill(daemon_, SIGKILL);
    waitpid(std::exchange(daemon_, 0), nullptr, 0);
  }

  void Freeze() {
    kill(daemon_, SIGSTOP);
    waitpid(daemon_, nullptr, WUNTRACED);
  }

  // Takes a lease as another process would. It is held until the result is destroyed.
  std::shared_ptr<Rpc> LeaseElsewhere(const v1::Key& key, v1::LeaseEvent::State expected) {
    v1::LeaseRequest request;
    *request.mutable_lookup()->mutable_key() = key;
    request.set_process("elsewhere");
    std::shared_ptr<Rpc> call;
    v1::LeaseEvent event;
    const auto talk = [&](const std::shared_ptr<Rpc>& rpc) {
      call = rpc;
      return rpc->WriteLast(request) && rpc->Read(event) ? absl::OkStatus() : rpc->Finish();
    };
    EXPECT_EQ(Connection(options_).Invoke(*request.GetDescriptor(), talk), absl::OkStatus());
    EXPECT_EQ(event.state(), expected);
    return call;
  }

  // Returns once the client waits for the lease.
  std::future<Lease::State> StartWaiting(const v1::Key& key) {
    const auto waiting = std::make_shared<absl::Notification>();
    std::future<Lease::State> state = std::async(std::launch::async, [this, key, waiting] {
      const auto on_wait = [&](std::string_view) {
        if (!waiting->HasBeenNotified()) waiting->Notify();
      };
      return client_.AcquireLease(key, {.on_wait = on_wait}).value().state();
    });
    EXPECT_TRUE(waiting->WaitForNotificationWithTimeout(absl::Minutes(1)));
    return state;
  }

  const fs::path root_ = MakeRoot();
  const ClientOptions options_{.endpoint = "unix:" + (root_ / "run/grpc.sock").native(),
                               .timeout = absl::Minutes(1)};
  const Client client_{options_};
  pid_t daemon_ = 0;
};

TEST_F(ClientTest, HitMissAndFailureAreThreeOutcomes) {
  EXPECT_EQ(client_.Get(Key("a")).value(), std::nullopt);
  ASSERT_TRUE(client_.Put(Key("a"), "").ok());
  EXPECT_EQ(client_.Get(Key("a")).value(), "");
  EXPECT_TRUE(absl::IsInvalidArgument(client_.Get(Key("")).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(client_.Get(Key("\xff")).status()));

  EXPECT_TRUE(client_.Delete(Key("a")).value());
  EXPECT_FALSE(client_.Delete(Key("a")).value());
  EXPECT_FALSE(client_.Describe(Key("a")).value().has_value());
  Kill();
  EXPECT_TRUE(absl::IsUnavailable(client_.Get(Key("a")).status()));
}

TEST_F(ClientTest, ValuesAroundEveryBoundaryRoundTrip) {
  std::mt19937 random(1);
  for (const size_t boundary : {size_t{1}, kMiB, 4 * kMiB, 9 * kMiB}) {
    for (const size_t size : {boundary - 1, boundary, boundary + 1}) {
      const std::string value = RandomBytes(random, size);
      ASSERT_EQ(client_.Put(Key("a"), value).value().size(), size);
      EXPECT_TRUE(client_.Get(Key("a")).value() == value) << size;
    }
  }
}

TEST_F(ClientTest, FilesComeBackWhereverTheStreamWasCut) {
  std::mt19937 random(2);
  for (int round = 0; round < 10; ++round) {
    std::vector<v1::File> files(1 + random() % 6);
    std::vector<std::string> contents;
    std::string all;
    for (v1::File& file : files) {
      file.set_path("d" + std::to_string(random() % 2) + "/f" + std::to_string(contents.size()));
      file.set_size(random() % 3 == 0 ? 0 : random() % (2 * kMiB));
      all += contents.emplace_back(RandomBytes(random, file.size()));
    }
    const auto produce = [&](ByteSink sink) {
      for (std::string_view rest = all; !rest.empty();) {
        const std::string_view piece = rest.substr(0, random() % (3 * kMiB));
        KC_RETURN_IF_ERROR(sink(piece));
        rest.remove_prefix(piece.size());
      }
      return absl::OkStatus();
    };
    ASSERT_TRUE(client_.PutStream(Key("tree"), files, produce).ok());
    ASSERT_TRUE(client_.GetPath(Key("tree"), root_ / "out", {.replace_directory = true}).value());

    for (size_t i = 0; i < files.size(); ++i) {
      std::ostringstream read;
      read << std::ifstream(root_ / "out" / files[i].path()).rdbuf();
      EXPECT_TRUE(read.str() == contents[i]) << files[i].path();
    }
  }
  EXPECT_TRUE(absl::IsFailedPrecondition(client_.Get(Key("tree")).status()));
}

TEST_F(ClientTest, AnUploadThatGoesWrongKeepsTheOldValue) {
  ASSERT_TRUE(client_.Put(Key("a"), "old").ok());
  v1::File file;
  file.set_size(3 * kMiB);
  const auto put = [&](size_t size, absl::Status ending) {
    const auto produce = [&](ByteSink sink) {
      KC_RETURN_IF_ERROR(sink(std::string(size, 'x')));
      return ending;
    };
    return client_.PutStream(Key("a"), {&file, 1}, produce).status();
  };
  EXPECT_TRUE(absl::IsInvalidArgument(put(3 * kMiB - 1, absl::OkStatus())));
  EXPECT_TRUE(absl::IsInvalidArgument(put(3 * kMiB + 1, absl::OkStatus())));
  EXPECT_EQ(put(3 * kMiB, absl::AbortedError("mine")), absl::AbortedError("mine"));
  EXPECT_EQ(client_.Get(Key("a")).value(), "old");
}

TEST_F(ClientTest, ASinksNotFoundIsNoMiss) {
  ASSERT_TRUE(client_.Put(Key("a"), "value").ok());
  const auto result = client_.GetStream(
      Key("a"), [](const v1::Entry&) { return absl::OkStatus(); },
      [](std::string_view) { return absl::NotFoundError("mine"); });
  EXPECT_EQ(result.status(), absl::NotFoundError("mine"));
}

TEST_F(ClientTest, BatchesAndListingsGoPastOnePage) {
  std::vector<v1::Key> keys;
  for (int i = 0; i < 2100; ++i) {
    keys.push_back(Key("key" + std::to_string(i)));
    if (i % 2 == 0) {
      ASSERT_TRUE(client_.Put(keys.back(), std::to_string(i)).ok());
    }
  }
  std::mt19937 random(3);
  const std::string large = RandomBytes(random, 12 * kMiB);
  ASSERT_TRUE(client_.Put(Key("large"), large).ok());
  keys.insert(keys.end(), {Key("large"), Key("")});

  const auto values = client_.BatchGet(keys).value();
  ASSERT_EQ(values.size(), keys.size());
  for (int i = 0; i < 2100; ++i) {
    EXPECT_EQ(values[i].value(), i % 2 == 0 ? std::optional(std::to_string(i)) : std::nullopt);
  }
  EXPECT_TRUE(values[2100].value() == large);
  EXPECT_TRUE(absl::IsInvalidArgument(values[2101].status()));

  int listed = 0;
  const auto count = [&](const v1::Entry&) {
    ++listed;
    return absl::OkStatus();
  };
  ASSERT_TRUE(client_.List({}, count).ok());
  EXPECT_EQ(listed, 1051);
}

TEST_F(ClientTest, ThreadsShareAClientAcrossRestarts) {
  for (int round = 0; round < 3; ++round) {
    std::vector<std::jthread> threads;
    for (char letter = 'a'; letter < 'e'; ++letter) {
      threads.emplace_back([&, value = std::string(3 * kMiB + round, letter)] {
        const v1::Key key = Key(value.substr(0, 1));
        EXPECT_EQ(client_.Put(key, value).status(), absl::OkStatus());
        EXPECT_TRUE(client_.Get(key).value() == value);
      });
    }
    threads.clear();
    Kill();
    Start();
  }
}

TEST_F(ClientTest, AFrozenDaemonFailsEveryCallAndIsUsedAgainOnceItThaws) {
  ClientOptions short_timeout = options_;
  short_timeout.timeout = absl::Milliseconds(300);
  const Client connected(short_timeout);
  while (!connected.Put(Key("a"), "value").ok()) {
  }

  Freeze();
  EXPECT_TRUE(absl::IsDeadlineExceeded(connected.Get(Key("a")).status()));
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(connected.Put(Key("b"), std::string(64 * kMiB, 'x')).status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(connected.AcquireLease(Key("c")).status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(Client(short_timeout).Get(Key("a")).status()));

  kill(daemon_, SIGCONT);
  absl::StatusOr<std::optional<std::string>> value;
  do {
    value = connected.Get(Key("a"));
  } while (absl::IsDeadlineExceeded(value.status()));
  EXPECT_EQ(value.value(), "value");
  EXPECT_EQ(client_.Get(Key("b")).value(), std::nullopt);
}

TEST_F(ClientTest, AWaiterIsAnsweredByThePut) {
  const auto holder = LeaseElsewhere(Key("a"), v1::LeaseEvent::GRANTED);
  std::future<Lease::State> waiter = StartWaiting(Key("a"));
  ASSERT_TRUE(client_.Put(Key("a"), "made").ok());
  EXPECT_EQ(waiter.get(), Lease::State::kReady);
}

TEST_F(ClientTest, AWaiterInheritsOrGivesUp) {
  auto holder = LeaseElsewhere(Key("a"), v1::LeaseEvent::GRANTED);
  EXPECT_EQ(client_.AcquireLease(Key("a"), {.max_wait = absl::Milliseconds(1)}).value().state(),
            Lease::State::kDeclined);
  std::future<Lease::State> waiter = StartWaiting(Key("a"));
  holder.reset();
  EXPECT_EQ(waiter.get(), Lease::State::kGranted);
}

TEST_F(ClientTest, ALeaseOutlivesItsClientUntilReleased) {
  Lease lease = Client(options_).AcquireLease(Key("a")).value();
  ASSERT_EQ(lease.state(), Lease::State::kGranted);
  const auto waiter = LeaseElsewhere(Key("a"), v1::LeaseEvent::WAITING);

  lease.Release();
  v1::LeaseEvent event;
  while (waiter->Read(event) && event.state() == v1::LeaseEvent::WAITING) {
  }
  EXPECT_EQ(event.state(), v1::LeaseEvent::GRANTED);
}

TEST_F(ClientTest, AnUnfinishedDownloadLeavesNothingBehind) {
  FileList files;
  files.Add()->set_path("file");
  files[0].set_size(4);
  {
    ValueWriter writer;
    ASSERT_TRUE(writer.Open(root_ / "parent/out", files, false).ok());
    ASSERT_TRUE(writer.Append("abc").ok());
    EXPECT_FALSE(writer.Publish().ok());
  }
  EXPECT_TRUE(fs::is_empty(root_ / "parent"));
}

#if KERNCACHE_CUDA_FOUND
class StoredPlanTest : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Formats, StoredPlanTest, testing::Values("format-1", "format-2"));

TEST_P(StoredPlanTest, TheLauncherUnderstandsIt) {
  std::ifstream file(fs::path(COMPATIBILITY_DIR) / GetParam() / "tune_result.pb", std::ios::binary);
  v1::TuneResult result;
  ASSERT_TRUE(result.ParseFromIstream(&file));
  ASSERT_EQ(result.plan().steps_size(), 2);
  // With no driver or no context, a plan that is understood gets as far as its first kernel.
  const absl::Status status = Launcher::Load(result.plan()).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(status) || absl::IsInternal(status)) << status;

  result.mutable_plan()->set_version(1000);
  EXPECT_TRUE(absl::IsUnimplemented(Launcher::Load(result.plan()).status()));
}
#endif

}  // namespace
}  // namespace kerncache
