// What commands print. Results go to standard output; progress and notes go to standard error.

#ifndef KERNCACHE_CLIENT_CLI_OUTPUT_H_
#define KERNCACHE_CLIENT_CLI_OUTPUT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "common/units.h"
#include "google/protobuf/message.h"
#include "google/protobuf/timestamp.pb.h"
#include "kerncache/client.h"

namespace kerncache::cli {

// Aligned columns. Cells go through Printable(), so they may hold any name.
class Table {
 public:
  // A heading that starts with '>' aligns its column to the right. If all headings are otherwise
  // empty, there is no heading row.
  explicit Table(std::vector<std::string> headings);

  // Takes one cell for each heading.
  void Add(std::vector<std::string> cells);

  bool empty() const { return rows_.size() == 1; }
  std::string Render() const;
  void Print() const;

 private:
  std::vector<bool> right_aligned_;
  std::vector<std::vector<std::string>> rows_;  // The headings come first.
};

// One line of standard error that is rewritten as work goes on, and erased at the end. Shows
// nothing unless that is a terminal. Not thread-safe.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { Clear(); }

  // Cheap to call often: it draws ten times a second at most.
  void Show(std::string_view line);
  void Clear();

  // Returns a callback that shows "VERB 1.0 GiB of 4.0 GiB (25%)". It must not outlive this.
  ProgressCallback ForTransfer(std::string verb);

 private:
  const bool enabled_;
  bool visible_ = false;
  absl::Time next_draw_;
};

// Polls until `done` returns true, or else returns false once `timeout` has passed. A wait of
// over a second shows as progress.
bool AwaitWithProgress(std::string_view activity, absl::Duration timeout,
                       absl::FunctionRef<bool()> done);

// Prints "kerncache: TEXT" to standard error. Unlike fmt::print, it does not throw if that is
// closed.
void Warn(std::string_view text);

// Returns protobuf's JSON mapping on one line, with the field names of the .proto file.
std::string ToJson(const google::protobuf::Message& message);
void PrintJson(const google::protobuf::Message& message);

// Returns "12 entries (1.5 GiB)".
std::string FormatEntries(uint64_t entries, uint64_t size);

// Returns "87.5%", or "-" if `whole` is 0.
std::string FormatPercent(uint64_t part, uint64_t whole);

// Return "4.2 min" and "4.2 min ago".
std::string FormatSince(const google::protobuf::Timestamp& time);
std::string FormatAge(const google::protobuf::Timestamp& time);

// Returns "Bucket" or "Directory", for the URL of a remote tier.
std::string RemoteHeading(std::string_view url);

// Returns "3" or "shared".
std::string FormatRank(const v1::Key& key);

// Returns "blob 'weights' (namespace alice, config 1f2e, rank 3)", safe to print.
std::string FormatKey(const v1::Key& key);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_OUTPUT_H_
