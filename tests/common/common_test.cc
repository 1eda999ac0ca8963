#include <algorithm>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "common/files.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "common/version.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace kerncache {
namespace {

using ::testing::HasSubstr;

FileList Files(const std::vector<std::string>& paths, uint64_t size = 1) {
  FileList files;
  for (const std::string& path : paths) {
    v1::File& file = *files.Add();
    file.set_path(path);
    file.set_size(size);
  }
  return files;
}

std::string Refusal(const FileList& files) {
  return std::string(Message(CheckFiles(files).status()));
}

std::string RandomText(std::mt19937& random, std::string_view alphabet, size_t max_size) {
  std::string text(random() % (max_size + 1), ' ');
  for (char& c : text) c = alphabet[random() % alphabet.size()];
  return text;
}

TEST(Units, SizesParseAsPeopleTypeThem) {
  for (const char* text : {"50G", "50 GiB", "50gb", " 50 G ", "51200M", "53687091200"}) {
    EXPECT_EQ(ParseSize(text).value_or(0), 50 * kGiB) << text;
  }
  EXPECT_EQ(ParseSize("1.5k").value_or(0), 1536);
  for (const char* text : {"", "G", "-1G", "5 apples", "1e3", "1G 2M", "nan", "99999999999T"}) {
    EXPECT_THAT(std::string(Message(ParseSize(text).status())), HasSubstr("is not a size")) << text;
  }
}

TEST(Units, DurationsParseAsPeopleTypeThem) {
  for (const char* text : {"90m", "1h30m", "1h 30min", "1.5 hours", "5400s"}) {
    EXPECT_EQ(ParseDuration(text).value_or(absl::ZeroDuration()), absl::Minutes(90)) << text;
  }
  EXPECT_EQ(ParseDuration("0").value_or(absl::Hours(1)), absl::ZeroDuration());
  for (const char* text : {"", "7", "d", "-1s", "1h30", "3 fortnights", "999999w"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(ParseDuration(text).status())) << text;
  }
}

TEST(Units, WhatIsPrintedParsesBackToWithinItsRounding) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const uint64_t size = random() >> (16 + random() % 48);
    EXPECT_NEAR(ParseSize(FormatSize(size)).value(), size, 0.05 * size) << FormatSize(size);

    const absl::Duration time = absl::Milliseconds(random() >> (26 + random() % 38));
    const std::string text = kerncache::FormatDuration(time);
    EXPECT_LE(absl::AbsDuration(ParseDuration(text).value() - time), time * 0.051) << text;
  }
}

TEST(Text, PrintableKeepsOrdinaryNamesAndEscapesTheRest) {
  EXPECT_EQ(Printable("größe/模型.bin"), "größe/模型.bin");
  EXPECT_EQ(Printable("a\nb\x1b[2J\xff"), "a\\nb\\x1b[2J\\xff");
  EXPECT_EQ(Quote(std::string(500, 'x')), "'" + std::string(120, 'x') + "...'");
}

TEST(Text, NoBytesLeaveAControlCharacter) {
  std::string all_bytes;
  for (int byte = 0; byte < 256; ++byte) all_bytes += static_cast<char>(byte);
  std::mt19937 random(2);
  for (int i = 0; i < 5000; ++i) {
    const std::string shown = Printable(RandomText(random, all_bytes, 12));
    EXPECT_TRUE(std::ranges::none_of(shown, [](unsigned char c) { return c < 32 || c == 127; }));
    EXPECT_EQ(Printable(shown), shown);
  }
}

TEST(Files, RefusalsNameTheFileAndTheFault) {
  EXPECT_EQ(CheckFiles(Files({""})).value(), 1);
  EXPECT_EQ(CheckFiles(Files({"a", "a.txt", "b/c", "..d"})).value(), 4);
  EXPECT_THAT(Refusal(Files({"a/../../b"})), HasSubstr("'a/../../b' needs a relative path"));
  EXPECT_THAT(Refusal(Files({"a", "a"})), HasSubstr("'a' is listed twice"));
  EXPECT_THAT(Refusal(Files({"a", "a.txt", "a/b"})), HasSubstr("is also the directory of 'a/b'"));
  EXPECT_THAT(Refusal(Files({"", "a"})), HasSubstr("needs a relative path"));
}

TEST(Files, LimitsAreExactAndSizesCannotWrapAround) {
  EXPECT_EQ(CheckFiles(Files({"a", "b"}, 2 * kGiB)).value(), kMaxValueSize);
  EXPECT_THAT(Refusal(Files({""}, kMaxValueSize + 1)), HasSubstr("4 GiB"));
  EXPECT_THAT(Refusal(Files({"a", "b"}, uint64_t{1} << 63)), HasSubstr("4 GiB"));

  std::vector<std::string> names;
  while (names.size() < 16384) names.push_back(std::to_string(names.size()));
  EXPECT_TRUE(CheckFiles(Files(names)).ok());
  names.push_back("one more");
  EXPECT_THAT(Refusal(Files(names)), HasSubstr("the limit is 16384"));
}

TEST(Files, NoAcceptedPathLeavesItsDirectory) {
  std::mt19937 random(3);
  int accepted = 0;
  for (int i = 0; i < 20000; ++i) {
    const std::string path = RandomText(random, std::string_view("a../\0", 5), 8);
    if (path.empty() || !CheckFiles(Files({path})).ok()) continue;
    ++accepted;
    const std::filesystem::path placed = std::filesystem::path("/root") / path.c_str();
    EXPECT_EQ(placed.lexically_normal().native(), "/root/" + path);
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Time, SurvivesTheTripThroughProtobuf) {
  std::mt19937_64 random(4);
  for (int i = 0; i < 1000; ++i) {
    const absl::Duration duration = absl::Nanoseconds(static_cast<int64_t>(random()));
    EXPECT_EQ(FromProto(ToProto(duration)), duration);
    const absl::Time time = absl::UnixEpoch() + absl::AbsDuration(duration);
    EXPECT_EQ(FromProto(ToProto(time)), time);
  }
}

TEST(Version, ComparesNumbersAndNotText) {
  EXPECT_TRUE(IsOlderVersion("0.2.0", "0.10.0"));
  EXPECT_TRUE(IsOlderVersion("0.9.9", "1.0.0"));
  EXPECT_TRUE(IsOlderVersion("", "0.2.0"));
  EXPECT_FALSE(IsOlderVersion("0.2.0", "0.2.0"));
  EXPECT_FALSE(IsOlderVersion("0.10.0", "0.2.0"));
}

TEST(Sha256, MatchesTheStandardsExample) {
  EXPECT_EQ(Sha256Hex("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Status, ContextKeepsTheCode) {
  EXPECT_EQ(WithContext(absl::NotFoundError("gone"), "x"), absl::NotFoundError("x: gone"));
  EXPECT_TRUE(WithContext(absl::OkStatus(), "x").ok());
}

}  // namespace
}  // namespace kerncache
