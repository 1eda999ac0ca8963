// libFuzzer's way into each of our parsers. FUZZ_TARGET names the one to run.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>

#include "absl/strings/str_split.h"
#include "client/cli/archive.h"
#include "client/cli/tables/problems.h"
#include "common/files.h"
#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"
#include "server/daemon/config.h"
#include "server/remote/object.h"
#include "server/resp/keys.h"
#include "server/resp/parser.h"
#include "server/resp/session.h"
#include "tests/support/store_fixture.h"

namespace kerncache {
namespace {

void Expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it is not true that %s\n", what);
  std::abort();
}

StoreFixture& Scratch() {
  static StoreFixture fixture;
  return fixture;
}

std::string SaveToFile(std::string_view bytes) {
  const std::string path = Scratch().directory() / "input";
  std::ofstream(path) << bytes;
  return path;
}

// Reads `edits` as triples of a two-byte position and a new byte, which reach deeper into a checked
// format than bytes from nothing do. An odd byte left over cuts the end off.
std::string Edited(std::string sound, std::string_view edits) {
  for (; edits.size() >= 3; edits.remove_prefix(3)) {
    sound[store::DecodeNumber(edits.substr(0, 2)) % sound.size()] = edits[2];
  }
  if (edits.size() == 2) sound.resize(store::DecodeNumber(edits) % sound.size());
  return sound;
}

// The commands in `input`, when it arrives `step` bytes at a time.
std::vector<std::vector<std::string>> Commands(std::string_view input, size_t step) {
  using Event = resp::Parser::Event;
  std::vector<std::vector<std::string>> commands;
  resp::Parser parser;
  for (size_t start = 0; start < input.size(); start += step) {
    for (std::string_view part = input.substr(start, step); !part.empty();) {
      const Event event = parser.Next(part);
      if (event == Event::kMalformed) return commands;
      if (event == Event::kCommand) commands.push_back(parser.words());
    }
  }
  return commands;
}

void FuzzFrames(std::string_view input) {
  Expect(Commands(input, input.size()) == Commands(input, 1 + input.size() % 7),
         "splitting the input changes nothing");
}

// Far slower than the frames alone, since the commands reach a real store.
void FuzzCommands(std::string_view input) {
  static const auto kCache = cache::Cache::Open(Scratch().Options(64 * kKiB)).value();
  static resp::Shared shared{.cache = kCache.get(), .next_id = 1};
  resp::Session session(&shared, "fuzzer", [] {});
  Expect(session.LogIn({.name = "alice"}).ok(), "the session logs in");
  for (const std::vector<std::string>& words : Commands(input, input.size())) {
    resp::Reply reply;
    do {
      session.Execute(words, reply);
    } while (session.has_unfinished_mget());
    if (session.has_unfinished_get()) session.ContinueGet(reply);
    Expect(reply.text.ends_with("\r\n") || !reply.long_values.empty(), "each command is answered");
    Expect(resp::ToRedisKey(resp::ToKey("", 0, words.back())) == words.back(), "a key round-trips");
  }
}

// Also the sizes, durations and addresses inside the file.
void FuzzConfig(std::string_view input) {
  ParseSize(input).IgnoreError();
  ParseDuration(input).IgnoreError();
  const std::string printable = Printable(input);
  Expect(printable.find_first_of("\n\r\x1b") == std::string::npos, "printable text is");
  // A path in the file would send the reader to whatever this machine has there.
  if (input.find_first_of("/\\") != std::string_view::npos) return;
  const absl::Status status = daemon::LoadConfig(SaveToFile(input), {}).status();
  Expect(status.ok() || absl::IsInvalidArgument(status), "a mistake is reported as one");
}

void FuzzTables(std::string_view input) {
  ProblemSpec spec;
  ParseShape(input, spec).IgnoreError();
  ParseProblems(input, {}).IgnoreError();
  ParseConfigs(input).IgnoreError();
}

// The formats of the database and the bucket, and the list of a value's files.
void FuzzStored(std::string_view input) {
  const std::string value = std::string(3000, 'x') + RandomBytes(0, 100);
  const std::string chunk = store::EncodeChunk(value);
  store::Record record;
  store::Piece& piece = *record.add_pieces();
  piece.set_size(value.size());
  piece.set_stored_size(chunk.size());
  piece.set_sha256(Sha256(value));

  const std::string key = store::EncodeKey(MakeKey("a"));
  const std::string row = store::EncodeRecord(key, record);
  const std::string edited = Edited(row, input);
  Expect(store::DecodeRecord(key, edited).ok() == (edited == row), "only the sound row reads");
  store::DecodeRecord(input, input).IgnoreError();
  store::DecodeKey(input);

  const std::string object = Edited(remote::EncodeHead(record, "secret") + chunk, input);
  for (std::string_view bytes : {std::string_view{object}, input}) {
    remote::ObjectParser parser(remote::EntryObject(MakeKey("a")), "secret");
    if (!parser.ReadHead(bytes).ok() || parser.record() == nullptr) continue;
    auto check = [&](std::string_view served) {
      Expect(served == value, "only the signed value is served");
      return absl::OkStatus();
    };
    parser.ReadPieces(bytes, check).IgnoreError();
  }

  FileList files;
  for (const absl::string_view path : absl::StrSplit(AbslView(input), ' ')) {
    files.Add()->set_path(std::string{path});
  }
  if (!CheckFiles(files).ok()) return;
  for (const v1::File& file : files) {
    const std::string landing = (std::filesystem::path("/t") / file.path()).lexically_normal();
    Expect(landing == "/t/" + file.path(), "a path stays inside its directory");
  }
}

void FuzzArchive(std::string_view input) {
  static const std::string kSound = [] {
    const std::string path = SaveToFile("");
    v1::Entry entry;
    *entry.mutable_key() = MakeKey("a");
    entry.add_files()->set_size(5);
    entry.set_size(5);
    const auto writer = cli::ArchiveWriter::Create(path).value();
    Expect(writer->AddEntry(entry).ok() && writer->Append("value").ok() && writer->Finish().ok(),
           "an archive can be written");
    return daemon::ReadSmallFile(path).value();
  }();
  auto skip = [](const v1::Entry&, cli::ByteSource) { return absl::OkStatus(); };
  auto use = [](const v1::Entry& entry, cli::ByteSource bytes) {
    return bytes([&](std::string_view piece) {
      Expect(entry.key().name() == "a" && piece == "value", "only what was exported is imported");
      return absl::OkStatus();
    });
  };
  cli::ReadArchive(SaveToFile(Edited(kSound, input)), skip, use).IgnoreError();
}

}  // namespace
}  // namespace kerncache

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto kTarget = [] {
    kerncache::SetLogLevel(kerncache::LogLevel::kError);
    const std::map<std::string, void (*)(std::string_view)> targets = {
        {"archive", kerncache::FuzzArchive},   {"config", kerncache::FuzzConfig},
        {"commands", kerncache::FuzzCommands}, {"frames", kerncache::FuzzFrames},
        {"stored", kerncache::FuzzStored},     {"tables", kerncache::FuzzTables}};
    const char* name = std::getenv("FUZZ_TARGET");
    kerncache::Expect(name != nullptr && targets.contains(name), "FUZZ_TARGET names a target");
    return targets.at(name);
  }();
  kTarget({reinterpret_cast<const char*>(data), size});
  return 0;
}
