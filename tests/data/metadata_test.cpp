#include <fmt/core.h>

#include "tests/data/fixture.h"

#if defined(DDPM_WITH_CSV) && defined(DDPM_WITH_VIPS)

namespace ddpm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class MetadataFile : public DataTest {
 protected:
  MetadataFile() {
    put("set/x/1.png", png_file(1, 1, {1}));
    put("set/x/2, é.png", png_file(1, 1, {2}));
    put("set/y/3.png", png_file(1, 1, {3}));
  }

  Dataset with(const std::string& name, const std::string& text) {
    put("set/" + name, text);
    try {
      Dataset all = load("set").all;
      std::filesystem::remove(folder / "set" / name);
      return all;
    } catch (const Error&) {
      std::filesystem::remove(folder / "set" / name);
      throw;
    }
  }
};

std::string as_utf16(const std::u16string& text) {
  return "\xff\xfe" + packed<uint16_t>(std::vector(text.begin(), text.end()));
}

TEST_F(MetadataFile, GivesTheSameLabelsHoweverASpreadsheetSavesIt) {
  for (const std::string& text : std::vector<std::string>{
           "file_name,label\nx/1.png,dog\n\"x/2, é.png\",cat\ny/3.png,dog\n",
           ("\ufefffile_name,label\r\ny/3.png,dog\r\n\"x/2, "
            "é.png\",\"cat\"\r\nx/1.png,dog\r\n,\r\n\r\n"),
           "File_Name;Label;\rx\\1.png;dog ;\r./x/2, é.png; cat;\ry/3.png;dog;",
           "sep=;\nlabel;file_name\ndog;x/1.png\ncat;x/2, é.png\ndog;y/3.png\ndog;y/3.png\n",
           (",text,label,image_file_name\n0,\"a \"\"b\"\"\nc\",dog,x/1.png\n1,5\" wide,cat,\"x/2, "
            "é.png\"\n2,,dog,y/3.png\n"),
           ("Labels by file name\n\n File Name ,LABEL\n"
            "x/1.png,dog\n\"x/2, é.png\",cat\ny/3.png,dog\n"),
           ("\"Made 2024; by us\";;\n;;\n\"file-name\";\"label\"\n"
            "x/1.png;dog\nx/2, é.png;cat\n;\ny/3.png;dog"),
           ("file_name|label\nX/1.PNG|dog\u00a0\n"
            "file_name|label\nx/2, e\u0301.png|cat\ny/3.png|dog\n"),
           "file_name\tlabel\tnote\nx/1.png\tdog\tcaf\xe9\nx/2, é.png\tcat\ny/3.png\tdog\n",
           as_utf16(u"file_name\tlabel\r\nx/1.png\tdog\r\nx/2, é.png\tcat\r\ny/3.png\tdog\r\n")}) {
    const Dataset all = with("metadata.csv", text);
    EXPECT_THAT(levels(all), ElementsAre(1, 2, 3)) << text;
    EXPECT_THAT(all.labels, ElementsAre(1, 0, 1)) << text;
    EXPECT_THAT(all.class_names, ElementsAre("cat", "dog")) << text;
  }
}

TEST_F(MetadataFile, NumbersSortByValueAndUnlistedImagesAreLeftOut) {
  for (const auto& [name, text] :
       {std::pair("metadata.csv", "file_name,label\nx/1.png,10\ny/3.png,9\n"),
        std::pair("metadata.jsonl",
                  "{\"file_name\": \"x/1.png\", \"label\": 10}\r\n\r\n"
                  "{\"label\": \"9\", \"file_name\": \"y/3.png\"}")}) {
    const Dataset all = with(name, text);
    EXPECT_THAT(levels(all), ElementsAre(1, 3));
    EXPECT_THAT(all.labels, ElementsAre(1, 0));
    EXPECT_THAT(all.class_names, ElementsAre("9", "10"));
    EXPECT_THAT(notices, HasSubstr("left out 1 image that the metadata does not list"));
  }
}

TEST_F(MetadataFile, ALabelIsText) {
  for (const std::vector<std::string>& names : std::vector<std::vector<std::string>>{
           {"01", "02", "03"}, {"01", "1", "1.0"}, {"1", "10", "1,000"}, {"2.5", "10.0", "nan"}}) {
    const Dataset all =
        with("metadata.csv", fmt::format("file_name;label\nx/1.png;{}\nx/2, é.png;{}\ny/3.png;{}",
                                         names[2], names[0], names[1]));
    EXPECT_EQ(all.class_names, names);
    EXPECT_THAT(all.labels, ElementsAre(2, 0, 1));
  }
  EXPECT_THAT(with("metadata.csv", "file_name,label\nx/1.png,e\u0301\ny/3.png,\u00e9").class_names,
              ElementsAre("\u00e9"));
  with("metadata.csv", "file_name,label\nx/1.png,Cat\ny/3.png,cat");
  EXPECT_THAT(notices, HasSubstr(R"("Cat" and "cat" are two classes)"));
}

TEST_F(MetadataFile, UnusedColumnsMayHoldAnything) {
  const std::string row =
      "{\"file_name\": \"x/1.png\", \"label\": \"NaN\", \"a\": [NaN, -Infinity], ";
  EXPECT_THAT(with("metadata.jsonl", row + "\"b\": \"caf\xe9 \\ud83d\"}").class_names,
              ElementsAre("NaN"));
  request.label_column = "b";
  EXPECT_THAT(with("metadata.jsonl", row + R"("b": "\ud83d\ude00\\ud83d"})").class_names,
              ElementsAre("😀\\ud83d"));
  EXPECT_REFUSED(with("metadata.jsonl", row + "\"b\": \"caf\xe9\"}"), "row 1: the encoding");
}

TEST_F(MetadataFile, AFlagNamesTheColumn) {
  const std::string text = "file_name,kind\nx/1.png,b\ny/3.png,a\n";
  EXPECT_TRUE(with("metadata.csv", text).labels.empty());
  EXPECT_THAT(notices, HasSubstr("`label_column`"));
  request.label_column = "kind";
  EXPECT_THAT(with("metadata.csv", text).labels, ElementsAre(1, 0));
  request.label_column = "kinds";
  EXPECT_REFUSED(with("metadata.csv", text), "has no column \"kinds\"");
  EXPECT_REFUSED(load("set"), "`label_column` needs a metadata.csv");
}

TEST_F(MetadataFile, EachSplitMayHaveItsOwn) {
  put("two/train/1.png", png_file(1, 1, {1}));
  put("two/train/2.png", png_file(1, 1, {2}));
  put("two/train/metadata.csv", "file_name,label\n1.png,b\n2.png,a\n");
  put("two/test/1.png", png_file(1, 1, {3}));
  put("two/test/metadata.csv", "file_name,label\n1.png,b\n");
  const Data data = load("two");
  EXPECT_THAT(data.train.labels, ElementsAre(1, 0));
  EXPECT_THAT(data.test.value().labels, ElementsAre(1));
  put("two/test/metadata.csv", "file_name,label\n1.png,a\n");
  EXPECT_THAT(load("two").test.value().labels, ElementsAre(0));
  for (const char* text : {"file_name,label\n1.png,\n", "file_name\n1.png\n"}) {
    put("two/test/metadata.csv", text);
    EXPECT_THAT(load("two").all.labels, ElementsAre(1, 0));
    EXPECT_THAT(notices, HasSubstr("1 test image without a label"));
  }
}

TEST_F(MetadataFile, WhatIsWrongOrAmbiguousIsNamedWithItsRow) {
  put("outside.png", png_file(1, 1, {9}));
  for (const auto& [row, cause] : std::vector<std::pair<std::string, std::string>>{
           {"../outside.png,a", "row 3: \"../outside.png\" lies outside"},
           {"x\\..\\..\\outside.png,a", "lies outside"},
           {(folder / "outside.png").string() + ",a", "lies outside"},
           {"https://example.invalid/a.png,a", "lies outside"},
           {"x/9.png,a", "there is no image \"x/9.png\""},
           {"y/3.png,", "has no label"},
           {"x/1.png,b", "listed twice"},
           {"y/3.png,caf\xe9", "CSV UTF-8"},
           {"y/3.png,a,b", "more cells"},
           {"\n\r\n\"y/3.png\" ,\"a\" b\n", "row 5: a cell goes on after its closing quote"},
           {"\"x/2, é.png\",\"\ny/3.png,\"", "row 3: a quote runs on over the row of y/3.png"},
           {"y/3.png,\"a\n", "row 3: a quote is never closed"}}) {
    const std::string text = "file_name,label\nx/1.png,a\n" + row;
    EXPECT_REFUSED(with("metadata.csv", text), cause);
  }
}

TEST_F(MetadataFile, DatasetJsonNumbersTheClassesOrTurnsThemOff) {
  const Dataset all =
      with("dataset.json", R"({"labels": [["x/1.png", 2], ["x/2, é.png", 0], ["y/3.png", 2]]})");
  EXPECT_THAT(all.labels, ElementsAre(2, 0, 2));
  EXPECT_THAT(all.class_names, ElementsAre("0", "1", "2"));
  EXPECT_TRUE(with("dataset.json", R"({"labels": null})").labels.empty());
  EXPECT_EQ(with("dataset.json", R"({"labels": [["x/1.png", [0.5, 1]]]})").count(), 3);
  EXPECT_THAT(notices, HasSubstr("are lists, so they are not used"));
  EXPECT_REFUSED(with("dataset.json", R"({"labels": [["x/1.png", 2]]})"), "no label for x/2");
}

TEST_F(MetadataFile, OneThatCannotBeUsedIsAnErrorUntilAFlagTurnsItOff) {
  using Case = std::tuple<std::string, std::string, std::string>;
  for (const auto& [name, text, cause] : std::vector<Case>{
           {"dataset.json", "[1, 2]", "not of the form"},
           {"dataset.json", R"({"labels": {"0": "ground"}})", "not of the form"},
           {"metadata.csv", "id,licence\n1,free\n",
            R"(no column file_name, and starts with ["id",)"},
           {"metadata.csv", "", "is empty"},
           {"metadata.csv", "PK\3\4", "a workbook"},
           {"metadata.csv", as_utf16(u"file_name,label").substr(2), "the encoding is not UTF-8"},
           {"metadata.jsonl", R"({"path": "x/1.png"})", "no key file_name"},
           {"metadata.json", R"([{"file_name": "x/1.png"}])", "it lists files"},
           {"Metadata.parquet", "PAR1", "save it as metadata.csv"}}) {
    const auto read = [&, &name = name, &text = text] { return with(name, text); };
    request.label_column = "";
    EXPECT_REFUSED(read(), cause);
    request.label_column = "none";
    EXPECT_THAT(read().class_names, ElementsAre("x", "y"));
  }
  request.label_column = "";
  EXPECT_THAT(with("metadata.json", R"({"camera": 1})").class_names, ElementsAre("x", "y"));
  put("set/metadata.xlsx", "PK");
  EXPECT_THAT(with("metadata.tsv", "file_name\tlabel\nx/1.png\ta").class_names, ElementsAre("a"));
}

}  // namespace
}  // namespace ddpm::test

#endif
