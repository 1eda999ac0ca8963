// Fetches a value, or makes it while other processes wait. docs/cpp.md shows this function.

#include <iostream>
#include <string>

#include "kerncache/client.h"

namespace {

std::string Compile() { return "compiled"; }

std::string GetOrCompile(const kerncache::Client& client, const kerncache::v1::Key& key) {
  if (auto value = client.Get(key); value.ok() && *value) return **value;

  const auto lease = client.AcquireLease(key);  // Waits while another process compiles.
  if (lease.ok() && lease->state() == kerncache::Lease::State::kReady) {
    if (auto value = client.Get(key); value.ok() && *value) return **value;
  }
  std::string value = Compile();
  client.Put(key, value).IgnoreError();  // A cache that fails must not fail the job.
  return value;
}

}  // namespace

int main() {
  const auto options = kerncache::ClientOptions::FromEnvironment();
  if (!options.ok()) {
    std::cerr << options.status() << "\n";
    return 2;
  }
  kerncache::v1::Key key;
  key.set_name("my-kernel");
  std::cout << GetOrCompile(kerncache::Client(*options), key);
}
