#include "engine/io/safetensors.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/formats.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;

class Safetensors : public testing::Test {
 protected:
  static std::string entry(const std::string& name, const std::string& dtype,
                           const std::string& shape, const std::string& offsets) {
    return '"' + name + R"(":{"data_offsets":[)" + offsets + R"(],"dtype":")" + dtype +
           R"(","shape":[)" + shape + "]}";
  }

  static std::string file_of(const std::string& header, const std::string& data) {
    return little<uint64_t>(header.size()) + header + data;
  }

  SafetensorsFile open(const std::string& bytes) const {
    write_file(path, bytes);
    return SafetensorsFile(path);
  }

  SafetensorsFile open(const std::string& entries, size_t data_bytes) const {
    return open(file_of('{' + entries + '}', std::string(data_bytes, '\0')));
  }

  const TempFolder folder;
  const Path path = folder / "model.safetensors";
};

TEST_F(Safetensors, ConvertsEveryFloatType) {
  const SafetensorsFile file = open(file_of(
      '{' + entry("half", "F16", "2,3", "8,20") + ',' + entry("wide", "F64", "", "0,8") + ',' +
          entry("brain", "BF16", "1", "20,22") + ',' + entry("none", "F32", "0,3", "22,22") + ',' +
          entry("step", "U8", "", "22,23") + R"(,"__metadata__":{"format":"pt"}}   )",
      little(0.1) + packed<uint16_t>({0x3c00, 0xc100, 0x0001, 0x7bff, 0xfc00, 0x7e00, 0xbfc0}) +
          "x"));
  EXPECT_THAT(file.floats("half"),
              ElementsAre(1, -2.5, 0x1p-24, 65504, -INFINITY, testing::IsNan()));
  EXPECT_THAT(file.floats("wide"), ElementsAre(0.1F));
  EXPECT_THAT(file.floats("brain"), ElementsAre(-1.5));
  EXPECT_TRUE(file.floats("none").empty());
  EXPECT_THAT(file.shapes().at("half"), ElementsAre(2, 3));
  EXPECT_EQ(file.metadata().at("format"), "pt");
  EXPECT_REFUSED(file.floats("step"), "\"step\" is U8");
  EXPECT_REFUSED(file.floats("other"), "no tensor \"other\"");
}

TEST_F(Safetensors, WritesTheBytesThatTheFormatPrescribes) {
  std::vector<NamedFloats> tensors = {{"b", {2}, {1, 2}}, {"a", {}, {3}}};
  write_safetensors(path, tensors, {{"k", "v"}});
  std::string header = R"({"__metadata__":{"k":"v"},)" + entry("a", "F32", "", "8,12") + ',' +
                       entry("b", "F32", "2", "0,8") + '}';
  while (header.size() % 8 != 0) header += ' ';
  EXPECT_EQ(read_file(path), file_of(header, packed<float>({1, 2, 3})));

  tensors[1].name = "b";
  EXPECT_REFUSED(write_safetensors(path, tensors, {}), "\"b\" is taken");
  tensors[1].name = "a";
  tensors[0].shape = {3};
  EXPECT_REFUSED(write_safetensors(path, tensors, {}), "[3] but 2 values");
}

TEST_F(Safetensors, GoesOnReadingTheFileThatItOpened) {
  write_safetensors(path, {{{"a", {1}, {1}}}}, {});
  const SafetensorsFile before(path);
  write_safetensors(path, {{{"a", {1}, {2}}}}, {});
  EXPECT_THAT(before.floats("a"), ElementsAre(1));
  EXPECT_THAT(SafetensorsFile(path).floats("a"), ElementsAre(2));
}

TEST_F(Safetensors, AHeaderLengthMayLookLikeAPickle) {
  EXPECT_TRUE(open(std::string(0x0280 - 2, ' '), 0).shapes().empty());
}

TEST_F(Safetensors, SaysWhatAnotherFileIs) {
  EXPECT_REFUSED(open(""), "is empty");
  EXPECT_REFUSED(open("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_REFUSED(open("<!DOCTYPE html><html>"), "web page");
  EXPECT_REFUSED(open(zip_file({{"archive/data.pkl", "x"}})), "save_file(torch.load");
  EXPECT_REFUSED(open("\x80\x02\x8a\x0al\xfc\x9c\x46\xf9"), "PyTorch pickle");
  EXPECT_REFUSED(open(little(uint64_t{1} << 40) + "{}"), "header of 1099511627776 bytes");
}

TEST_F(Safetensors, RefusesADamagedHeader) {
  const std::string a = entry("a", "F32", "2", "0,8");
  EXPECT_REFUSED(open(a + ',' + entry("b", "F32", "2", "4,12"), 12), "\"a\" and \"b\" overlap");
  EXPECT_REFUSED(open(a + ',' + entry("b", "F32", "1", "12,16"), 16), "gap of 4 bytes");
  EXPECT_REFUSED(open(a, 9), "too long");
  EXPECT_REFUSED(open(entry("a", "F32", "4294967296,4294967296", "0,0"), 0), "overflows");
  EXPECT_REFUSED(open(entry("a", "F32", "-1", "0,4"), 4), "-1 in \"shape\"");
  EXPECT_REFUSED(open(entry("a", "F32", "3", "0,8"), 8), "takes 12 bytes");
  EXPECT_REFUSED(open(entry("a", "Q4", "1", "0,4"), 4), "unknown dtype \"Q4\"");
  EXPECT_REFUSED(open(R"("a":1)", 0), "needs \"dtype\"");
  EXPECT_REFUSED(open(R"("__metadata__":{"k":1})", 0), "must be a string");
  EXPECT_REFUSED(open("\"a\":" + std::string(100000, '['), 0), "levels deep");
  EXPECT_REFUSED(open(file_of(std::string("{}\0\0", 4), "")), "NUL");
}

TEST_F(Safetensors, RefusesAFileCutAtAnyByte) {
  const std::string whole = file_of('{' + entry("a", "F32", "2", "0,8") + '}', "12345678");
  for (size_t size = 1; size < whole.size(); ++size) {
    EXPECT_REFUSED(open(whole.substr(0, size)), "model.safetensors is cut short") << size;
  }
}

}  // namespace
}  // namespace ddpm::test
