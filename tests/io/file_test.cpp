#include "engine/io/file.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>
#include <random>

#include "engine/describe_bytes.h"
#include "engine/io/json.h"
#include "engine/io/text.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;

TEST(AtomicFile, KeepsTheOldContentsUntilCommit) {
  const TempFolder folder;
  write_file(folder / "a", "old");
  AtomicFile(folder / "a").write(bytes_of("abandoned"));
  EXPECT_THAT(names_under(folder.path()), ElementsAre("a"));
  AtomicFile file(folder / "a");
  file.write(bytes_of("ne"));
  file.write(bytes_of("w"));
  EXPECT_EQ(read_file(folder / "a"), "old");
  file.commit();
  EXPECT_EQ(read_file(folder / "a"), "new");
  EXPECT_THAT(names_under(folder.path()), ElementsAre("a"));
}

TEST(AtomicFile, TwoWritersOfOnePathDoNotMix) {
  const TempFolder folder;
  AtomicFile first(folder / "a"), second(folder / "a");
  first.write(bytes_of("the first"));
  second.write(bytes_of("second"));
  remove_unfinished_files(folder.path());  // both are alive, so it must leave them
  first.commit();
  EXPECT_EQ(read_file(folder / "a"), "the first");
  second.commit();
  EXPECT_EQ(read_file(folder / "a"), "second");
}

TEST(AtomicFile, WhatAKilledWriterLeavesIsReusedOrRemoved) {
  const TempFolder folder;
  write_file(folder / ".mine", "");
  run_until_killed([&] {
    AtomicFile a(folder / "a"), b(folder / "b");
    a.write(bytes_of("half of something long"));
    std::raise(SIGKILL);
  });
  write_atomically(folder / "a", "new");
  EXPECT_EQ(read_file(folder / "a"), "new");
  EXPECT_EQ(names_under(folder.path()).size(), 3);
  remove_unfinished_files(folder.path());
  EXPECT_THAT(names_under(folder.path()), ElementsAre(".mine", "a"));
}

TEST(AtomicFile, FailuresNameTheFileAndCause) {
  const TempFolder folder;
  write_file(folder / "a", "old");
  EXPECT_REFUSED(const FullDisk full(4);
                 write_atomically(folder / "a", "too long"), "/a: File too large");
  EXPECT_EQ(read_file(folder / "a"), "old");
  EXPECT_THAT(names_under(folder.path()), ElementsAre("a"));
  EXPECT_REFUSED(write_atomically(folder / "no" / "a", ""), "there is no folder");
  EXPECT_REFUSED(write_atomically(folder.path(), ""), "it is a folder");
}

TEST(AppendFile, KeepsAPrefixAndNeverHalfAWrite) {
  const TempFolder folder;
  write_file(folder / "log", "one\ntw");
  AppendFile log(folder / "log", 4);
  EXPECT_REFUSED(const FullDisk full(6); log.write("too long\n"), "log: File too large");
  log.write("two\n");
  log.sync();
  AppendFile(folder / "log", 1000).write("three\n");
  EXPECT_EQ(read_file(folder / "log"), "one\ntwo\nthree\n");
}

TEST(FolderLock, ExcludesOthersAndEndsWithItsProcess) {
  const TempFolder folder;
  run_until_killed([&] {
    const FolderLock lock(folder.path());
    std::raise(SIGKILL);
  });
  const FolderLock lock(folder.path());
  EXPECT_REFUSED(const FolderLock second(folder.path()), "in use by another process");
  EXPECT_TRUE(names_under(folder.path()).empty());
}

TEST(ReadText, RefusesWhatIsTooLongOrNoFile) {
  const TempFolder folder;
  write_file(folder / "a", "12345");
  EXPECT_EQ(read_text(folder / "a", 5), "12345");
  EXPECT_REFUSED(read_text(folder / "a", 4), "the limit is 4");
  EXPECT_REFUSED(read_text(folder / "b", 4), "b: No such file");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_REFUSED(read_text(folder / "pipe", 4), "is a pipe");
}

TEST(CacheFolder, FollowsTheEnvironmentInOrder) {
  const ScopedVariable home("HOME", "/h"), no_xdg("XDG_CACHE_HOME", ""), none("DDPM_CACHE_DIR", "");
  EXPECT_EQ(cache_folder(), "/h/.cache/ddpm");
  const ScopedVariable xdg("XDG_CACHE_HOME", "/x");
  EXPECT_EQ(cache_folder(), "/x/ddpm");
  const ScopedVariable chosen("DDPM_CACHE_DIR", "/c");
  EXPECT_EQ(cache_folder(), "/c");
}

TEST(Text, EscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(printable("é 花\n\x1b[2J\xc2\x9b\xff"), "é 花\\x0a\\x1b[2J\\xc2\\x9b\\xff");
  EXPECT_EQ(valid_utf8("a\n\xc0\xaf\xed\xa0\x80\xe8"), "a\n\\xc0\\xaf\\xed\\xa0\\x80\\xe8");
  EXPECT_EQ(describe_bytes(1023), "1023 B");
  EXPECT_EQ(describe_bytes(1.5 * (1 << 30)), "1.5 GiB");
}

TEST(Text, ComesFromTheEncodingThatItsMarkNames) {
  using namespace std::string_literals;
  for (const std::string& bytes :
       {"é"s, "\ufeffé"s, "\xff\xfe\xe9\0"s, "\xfe\xff\0\xe9"s, "\xff\xfe\0\0\xe9\0\0\0"s}) {
    EXPECT_EQ(as_utf8(bytes, "x"), "é");
  }
  EXPECT_REFUSED(as_utf8("a\ncaf\xe9", "x"), "x, line 2: the encoding is not UTF-8");
  EXPECT_REFUSED(as_utf8("a\0b\0"s, "x"), "UTF-16");
  EXPECT_REFUSED(as_utf8("\xff\xfe\0\xd8!\0"s, "x"), "the encoding UTF-16LE");
}

TEST(Text, NamesMatchInEitherUnicodeForm) {
  EXPECT_TRUE(is_same_name("cafe\u0301", "caf\u00e9"));
  EXPECT_TRUE(is_same_name("\u1112\u1161\u11ab", "\ud55c"));
  EXPECT_FALSE(is_same_name("cafe", "caf\u00e9"));
  EXPECT_EQ(normal_name("\xff/e\u0301"), "\xff/\u00e9");
  EXPECT_EQ(caseless_name("CAFE\u0301"), "caf\u00e9");
}

TEST(Text, AgreesWithTheJsonLibraryOnWhatUtf8Is) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text(1, static_cast<char>(0xc0 + random() % 64));
    for (size_t more = random() % 4; more > 0; --more)
      text += static_cast<char>(0x7e + random() % 68);
    const bool is_valid = Json::parse(to_text(text)) == text;
    ASSERT_EQ(valid_utf8(text) == text, is_valid) << printable(text);
    ASSERT_EQ(Json::parse(to_text(valid_utf8(text))), valid_utf8(text));
  }
}

TEST(JsonText, ReadsFilesAsPeopleSaveThem) {
  const Json clean = {{"a", {1, 2}}, {"b", "// [\" Infinity"}};
  EXPECT_EQ(parse_json("\xef\xbb\xbf{ // it's \"odd\r\n\"a\": [1, /* [\" */ 2],\r\n"
                       "\"b\": \"// [\\\" Infinity\"}\r\n",
                       "x"),
            clean);
  EXPECT_LT(parse_json(R"({"a": -Infinity})", "x")["a"].get<double>(), -1e308);
}

TEST(JsonText, RefusalsNameTheSourceAndCause) {
  const auto nested = [](int depth) {
    return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_TRUE(parse_json(nested(64), "x").contains("a"));
  EXPECT_REFUSED(parse_json(nested(65), "x"), "more than 64 levels");
  EXPECT_REFUSED(parse_json("{\n\"a\": 1,}", "x.json"),
                 "x.json is not valid JSON: parse error at line 2");
  EXPECT_REFUSED(parse_json("[1]", "x"), "must hold a JSON object");
  EXPECT_REFUSED(parse_json(std::string("{}\0x", 4), "x"), "NUL");
  EXPECT_REFUSED(parse_json(std::string(max_json_bytes + 1, ' '), "x"), "too large");
}

}  // namespace
}  // namespace ddpm::test
