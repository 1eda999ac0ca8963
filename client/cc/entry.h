// The daemon calls of one compile. Every failure is a miss, after which no more calls are made.

#ifndef KERNCACHE_CLIENT_CC_ENTRY_H_
#define KERNCACHE_CLIENT_CC_ENTRY_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "client/cc/key.h"
#include "client/cc/stored.pb.h"
#include "client/cc/variants.h"
#include "client/cpp/connection.h"
#include "kerncache/client.h"

namespace kerncache::cc {

class Entry {
 public:
  explicit Entry(const ClientOptions& options);

  // Offers the stored variants to `use`, newest first, and returns whether it took one. Before it
  // gives up, it waits for whoever is compiling the same, and takes the lease if nobody is.
  bool Find(const std::string& source, CompileKey compile_key, Use use);

  // Whether to compile for Publish. If not, the daemon has failed.
  bool is_usable() const { return usable_; }

  // Adds a variant that took `cost` to make, and ends the lease.
  void Publish(Variant variant, absl::Duration cost);

  // Has the daemon count a command that cannot be cached.
  void CountBypass(const std::string& name, std::string_view reason, bool is_compile);

  // Has the daemon count this process's time as compiling, apart from its waits.
  void CountCompile();

  // Says that the compile fails or cannot be stored, so that the user's others of the same key do
  // not wait for one another. Call before GiveUp.
  void NoteUncacheable();

  // With nothing to publish, lets the next in line compile, and removes what has proved wrong.
  void GiveUp();

 private:
  // Whether `use` took a variant from any namespace that is read.
  bool Fetch(Use use);
  // Returns the entry that it has found, if any. Sets `taken` if `use` took one of its variants.
  std::optional<v1::Entry> FetchOne(const v1::Key& key, Use use, bool& taken);
  absl::Status Download(const v1::Key& key, v1::Entry& entry, std::string& bytes);
  // Returns whether another process has stored a variant meanwhile.
  bool WaitOrLease(absl::Time deadline);
  bool IsKnownUncacheable() const;
  // Sends what `report_` has gathered.
  void Report();
  // Returns whether the call worked.
  bool CheckCall(const absl::Status& status);

  const ClientOptions options_;
  Client client_;
  Connection connection_;
  bool usable_ = true;
  const absl::Time start_ = absl::Now();
  v1::ReportRequest report_;

  CompileKey compile_key_;
  // Set once a stored value has proved unusable: the caller's own namespace, and the checksum of
  // the value there, if any.
  std::string own_namespace_;
  uint64_t unusable_checksum_ = 0;
  // Entries that hold only what is from before the refresh, cannot be parsed, or have proved wrong.
  std::vector<v1::Entry> outdated_;
  bool has_wrong_ = false;
  std::optional<Lease> lease_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_ENTRY_H_
