// The C++ client, driven by lines on standard input. test_conformance.py lists the commands.

#include <fstream>
#include <future>
#include <iostream>
#include <list>
#include <sstream>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/synchronization/notification.h"
#include "common/status.h"
#include "fmt/core.h"
#include "kerncache/client.h"

namespace kerncache {
namespace {

using Answer = absl::StatusOr<std::string>;

template <typename T>
T Next(std::istream& words) {
  std::string word;
  words >> word;
  if constexpr (std::is_same_v<T, std::string>) {
    return word;
  } else {
    return static_cast<T>(std::stod(word));
  }
}

v1::Key KeyNamed(const std::string& name) {
  v1::Key key;
  key.set_name(name);
  return key;
}

std::string Pattern(size_t size) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

// A thread that asks for a lease, and keeps it until this object is destroyed.
class Holder {
 public:
  Holder(const Client& client, const v1::Key& key, const LeaseOptions& options)
      : thread_([this, &client, key, options] {
          const absl::StatusOr<Lease> lease = client.AcquireLease(key, options);
          answer_.set_value(!lease.ok()                              ? Answer(lease.status())
                            : lease->state() == Lease::State::kReady ? "stored"
                                                                     : "make");
          released_.WaitForNotification();
        }) {}

  ~Holder() { released_.Notify(); }

  Answer answer() { return answer_.get_future().get(); }

 private:
  std::promise<Answer> answer_;
  absl::Notification released_;
  std::jthread thread_;
};

class Driver {
 public:
  explicit Driver(const ClientOptions& options) : options_(options), client_(options) {}

  Answer Run(std::istream& words) {
    const auto command = Next<std::string>(words);
    if (command == "timeout") return fmt::format("{:g}", absl::ToDoubleSeconds(options_.timeout));
    if (command == "release") return Release();
    const auto name = Next<std::string>(words);
    if (command == "put") return Put(name, Next<size_t>(words));
    if (command == "get") return Get(name);
    if (command == "threads") return GetInThreads(name, Next<int>(words));
    if (command == "batch") return Batch(name, Next<int>(words));
    if (command == "delete") return Delete(name);
    if (command != "lease") return absl::UnimplementedError(command);
    const LeaseOptions options{.max_wait = absl::Seconds(Next<double>(words)),
                               .on_wait = [](std::string_view) { std::ofstream file("waiting"); },
                               .per_thread = Next<std::string>(words) == "per-thread"};
    return holders_.emplace_back(client_, KeyNamed(name), options).answer();
  }

 private:
  Answer Put(const std::string& name, size_t size) const {
    KC_RETURN_IF_ERROR(client_.Put(KeyNamed(name), Pattern(size)).status());
    return "ok";
  }

  Answer Get(const std::string& name) const {
    KC_ASSIGN_OR_RETURN(const std::optional<std::string> value, client_.Get(KeyNamed(name)));
    if (!value) return "miss";
    return *value == Pattern(value->size()) ? std::to_string(value->size()) : "wrong bytes";
  }

  Answer GetInThreads(const std::string& name, int count) const {
    std::vector<std::future<Answer>> gets(count);
    for (auto& get : gets) get = std::async(std::launch::async, [&] { return Get(name); });
    std::vector<std::string> answers;
    for (auto& get : gets) {
      KC_ASSIGN_OR_RETURN(answers.emplace_back(), get.get());
    }
    return absl::StrJoin(answers, " ");
  }

  Answer Batch(const std::string& name, int count) const {
    const std::vector<v1::Key> keys(count, KeyNamed(name));
    KC_ASSIGN_OR_RETURN(const auto values, client_.BatchGet(keys));
    int hits = 0;
    for (const auto& value : values) {
      KC_RETURN_IF_ERROR(value.status());
      hits += value->has_value() ? 1 : 0;
    }
    return fmt::format("{} hits", hits);
  }

  Answer Delete(const std::string& name) const {
    KC_ASSIGN_OR_RETURN(const bool found, client_.Delete(KeyNamed(name)));
    return found ? "ok" : "miss";
  }

  Answer Release() {
    holders_.clear();
    return "ok";
  }

  const ClientOptions options_;
  const Client client_;
  std::list<Holder> holders_;
};

void Serve() {
  const absl::StatusOr<ClientOptions> options = ClientOptions::FromEnvironment();
  Driver driver(options.value_or(ClientOptions()));
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    const Answer answer = options.ok() ? driver.Run(words) : options.status();
    std::cout << answer.value_or(answer.status().ToString()) << std::endl;
  }
}

}  // namespace
}  // namespace kerncache

int main() { kerncache::Serve(); }
