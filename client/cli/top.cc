// kerncache top

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cli/activity.h"
#include "client/cli/commands.h"
#include "client/cli/gemm_output.h"
#include "common/units.h"
#include "fmt/core.h"
#include "kerncache/v1/tuner.pb.h"

namespace kerncache::cli {
namespace {

struct Sample {
  absl::Time time;
  v1::Stats stats;
  v1::ListLeasesResponse leases;
  v1::ListJobsResponse tuner;
};

absl::StatusOr<Sample> TakeSample(Connection& connection) {
  Sample sample{.time = absl::Now()};
  KC_ASSIGN_OR_RETURN(sample.stats, connection.Call<v1::Stats>(v1::GetStatsRequest()));
  KC_ASSIGN_OR_RETURN(sample.leases,
                      connection.Call<v1::ListLeasesResponse>(v1::ListLeasesRequest()));
  KC_ASSIGN_OR_RETURN(sample.tuner, connection.Call<v1::ListJobsResponse>(v1::ListJobsRequest()));
  return sample;
}

// Turns the counters of two samples into rates.
class Frame {
 public:
  Frame(const Sample& before, const Sample& now) : before_(before), now_(now) {}

  std::string Render() const {
    std::string text = fmt::format("kerncache at {}, disk {}\n",
                                   absl::FormatTime("%T", now_.time, absl::LocalTimeZone()),
                                   FormatDiskUse(now_.stats));
    for (const Table& table : {Kinds(), Clients(), LeaseTable(now_.leases), JobTable(now_.tuner)}) {
      if (!table.empty()) text += "\n" + table.Render();
    }
    return text;
  }

 private:
  // A counter that went down has started over with the daemon.
  double Rate(uint64_t before, uint64_t now) const {
    return static_cast<double>(now >= before ? now - before : now) /
           absl::ToDoubleSeconds(now_.time - before_.time);
  }

  Table Kinds() const {
    Table table({"KIND", ">HITS/S", ">MISSES/S", ">PUTS/S", ">READ/S", ">WRITTEN/S", ">HIT RATE"});
    std::map<std::string, Counters> earlier = CountersByKind(before_.stats);
    for (auto& kind : CountersByKind(now_.stats)) {
      Counters& counters = kind.second;
      const auto rate = [&](const char* name) {
        return Rate(earlier[kind.first][name], counters[name]);
      };
      // A rejection may come a frame later than its hit.
      const double hits = std::max(rate("hits") - rate("rejected"), 0.0);
      table.Add({kind.first, fmt::format("{:.1f}", hits),
                 fmt::format("{:.1f}", rate("misses") + rate("rejected")),
                 fmt::format("{:.1f}", rate("puts")),
                 FormatSize(static_cast<uint64_t>(rate("read_bytes"))),
                 FormatSize(static_cast<uint64_t>(rate("written_bytes"))),
                 FormatHitRate(counters)});
    }
    return table;
  }

  Table Clients() const {
    Counters earlier;
    for (const auto& client : before_.stats.clients()) earlier[client.name()] = client.requests();
    Table table({"CLIENT", ">REQUESTS/S", ">ACTIVE", ">REQUESTS"});
    for (const v1::Stats::Client& client : now_.stats.clients()) {
      table.Add({client.name(),
                 fmt::format("{:.1f}", Rate(earlier[client.name()], client.requests())),
                 FormatNumber(client.active()), FormatNumber(client.requests())});
    }
    return table;
  }

  const Sample& before_;
  const Sample& now_;
};

// Replaces the screen's content with as much of `text` as fits.
void Redraw(const std::string& text) {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row == 0) window = {24, 80};
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  lines.resize(std::min<size_t>(lines.size(), window.ws_row - 1));
  std::string screen = "\x1b[H";
  for (const std::string& line : lines) {
    screen += fmt::format("\x1b[K{:.{}}\n", line, static_cast<int>(window.ws_col));
  }
  fmt::print("{}\x1b[J", screen);
}

struct TopArguments {
  absl::Duration interval = absl::Seconds(1);
  uint32_t count = 0;
};

absl::Status Top(const TopArguments& args, Context& context) {
  if (args.interval < absl::Milliseconds(10)) {
    return absl::InvalidArgumentError("--interval must be at least 10ms");
  }
  const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  const uint32_t count = args.count == 0 && !on_terminal ? 1 : args.count;
  KC_ASSIGN_OR_RETURN(Sample before, TakeSample(context.connection));
  for (uint32_t frames = 0; count == 0 || frames < count; ++frames) {
    absl::SleepFor(args.interval);
    KC_ASSIGN_OR_RETURN(Sample now, TakeSample(context.connection));
    if (context.json) {
      fmt::print("{{\"stats\":{},\"leases\":{},\"tuner\":{}}}\n", ToJson(now.stats),
                 ToJson(now.leases), ToJson(now.tuner));
    } else if (on_terminal) {
      Redraw(Frame(before, now).Render());
    } else {
      fmt::print("{}{}", frames == 0 ? "" : "\n", Frame(before, now).Render());
    }
    std::fflush(stdout);
    before = std::move(now);
  }
  return absl::OkStatus();
}

}  // namespace

Command TopCommand() {
  Command command{"top", "Watch clients, rates, leases and GPU jobs",
                  "On a terminal it runs until Ctrl-C; otherwise it prints one frame."};
  TopArguments& args = command.Runs(Top);
  command.Option("--interval", "TIME", "The time between frames (default: 1s)",
                 Into(args.interval));
  command.Option("--count", "N", "Stop after this many frames", Into(args.count));
  return command;
}

}  // namespace kerncache::cli
