#include <fmt/core.h>

#include <thread>

#include "engine/data/given_image.h"
#include "tests/data/fixture.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using ImageFolder = DataTest;

std::string one_pixel(int level) { return png_file(1, 1, {level}); }

TEST_F(ImageFolder, OneWithoutImagesIsRefused) {
  EXPECT_REFUSED(load(), "holds no images: it is empty");
  put("raw/faces.pt", "");
  EXPECT_REFUSED(load(), "raw/faces.pt; name an .npy or .npz file itself");
}

#ifndef DDPM_WITH_VIPS

TEST_F(ImageFolder, SaysThatItNeedsLibvips) {
  put("a.png", one_pixel(1));
  EXPECT_REFUSED(load(), "install libvips-dev");
  EXPECT_REFUSED(load_image(folder / "a.png", {1, 1, 1}), "install libvips-dev");
}

#else

TEST_F(ImageFolder, GreyStaysGreyAndSixteenBitsStaySixteen) {
  put("a.png", png_file(1, 2, {1, 255}));
  put("b.png", png_file(1, 2, {1, 65535}, 16));
  const Dataset grey = load().all;
  EXPECT_EQ(grey.shape, (ImageShape{1, 2, 1}));
  EXPECT_THAT(levels(grey, 65535), ElementsAre(257, 65535, 1, 65535));
  EXPECT_EQ(grey.floats(1, 1)[1], 1);
  put("c.png", png_file(1, 2, {1, 2, 3, 4, 5, 6}));
  EXPECT_THAT(levels(load().all),
              ElementsAre(1, 1, 1, 255, 255, 255, 0, 0, 0, 255, 255, 255, 1, 2, 3, 4, 5, 6));
}

TEST_F(ImageFolder, AlphaGoesOverWhite) {
  EXPECT_THAT(levels(load("a.png", png_file(1, 2, {9, 9, 9, 0, 0, 55, 255, 51})).all),
              ElementsAre(255, 255, 255, 204, 215, 255));
  EXPECT_THAT(levels(load("b.png", png_file(1, 2, {7, 65535, 0, 3}, 16)).all, 65535),
              ElementsAre(7, 65532));
}

TEST_F(ImageFolder, EveryExifOrientationIsMadeUpright) {
  // Stored as  a b  and shown as the standard says.
  //            c d
  const char* shown_as[] = {"abcd", "badc", "dcba", "cdab", "acbd", "cadb", "dbca", "bdac"};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const std::vector<int> values =
        levels(load("a.jpg", jpeg_file(2, {'a', 'b', 'c', 'd'}, orientation)).all);
    const std::vector<int> corners = {values[0], values[15], values[240], values[255]};
    EXPECT_EQ(packed<char>(corners), shown_as[orientation - 1]) << orientation;
  }
  EXPECT_EQ(load("a.jpg", jpeg_file(1, {0, 255}, 6)).all.shape, (ImageShape{16, 8, 1}));
}

TEST_F(ImageFolder, CmykFloatsBmpAndPgmAreRead) {
  using testing::Gt, testing::Lt;
  EXPECT_THAT(levels(load("a.tif", tiff_file<uint8_t>(5, 4, {0, 255, 255, 0, 0, 0, 0, 0})).all),
              ElementsAre(Gt(200), Lt(60), Lt(60), Gt(250), Gt(250), Gt(250)));
  EXPECT_THAT(load("a.tif", tiff_file<float>(1, 1, {0x1p-20F, 1})).all.floats(0, 1),
              ElementsAre(0x1p-19F - 1, 1));
  EXPECT_REFUSED(load("a.tif", tiff_file<float>(1, 1, {0, 7})), "`range = LOW,HIGH`");
  EXPECT_THAT(levels(load("a.bmp", bmp_file({1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 6})).all),
              ElementsAre(1, 1, 1, 2, 2, 2, 3, 3, 3, 6, 5, 4));
  EXPECT_THAT(levels(load("a.bmp", bmp_file({1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4})).all),
              ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(levels(load("a.pgm", "P5 2 1 15\n\x0f\x01").all), ElementsAre(255, 17));
}

TEST_F(ImageFolder, BmpFilesAreReadOnMoreThreadsThanThereAreCores) {
  for (int i = 0; i < 200; ++i) put(fmt::format("{}.bmp", i), bmp_file(std::vector(12, 99)));
  request.threads = 2 * static_cast<int>(std::thread::hardware_concurrency());
  EXPECT_EQ(levels(load().all), std::vector(800, 99));
}

TEST_F(ImageFolder, SubFoldersAreClassesAndJunkIsSkipped) {
  put("é b/deep/er.png", one_pixel(4));
  put("cats/b.png", one_pixel(2));
  put("cats/A.JPG", one_pixel(1));  // the contents decide, not the ending
  put("\xff\n/x[1].png", one_pixel(5));
  for (const char* junk : {"LICENSE.txt", ".DS_Store", "cats/._a.jpg", "__MACOSX/cats/a.jpg",
                           ".git/a.png", "empty/notes"}) {
    put(junk, "junk");
  }
  const TempFolder elsewhere;
  write_file(elsewhere / "a.png", one_pixel(3));
  std::filesystem::create_symlink(elsewhere.path(), folder / "dogs");
  std::filesystem::create_symlink("cats", folder / "alias");
  std::filesystem::create_symlink("..", folder / "cats/loop");
  std::filesystem::create_symlink("../..", folder / "cats/outside");
  std::filesystem::create_symlink("self", folder / "self");
  request.threads = 3;
  const Dataset all = load().all;
  EXPECT_THAT(levels(all), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(all.labels, ElementsAre(0, 0, 1, 2, 3));
  EXPECT_THAT(all.class_names, ElementsAre("cats", "dogs", "é b", "\\xff\n"));
  EXPECT_THAT(notices, HasSubstr("skipped 3 files"));

  put("loose.png", one_pixel(6));
  EXPECT_TRUE(load().all.labels.empty());
  EXPECT_THAT(notices, HasSubstr("loose.png lies in no class folder"));
}

TEST_F(ImageFolder, TrainAndTestFoldersAreSplits) {
  put("test/b/1.png", one_pixel(3));
  put("train/a/1.png", one_pixel(1));
  put("train/b/1.png", one_pixel(2));
  put("val/b/1.png", one_pixel(4));
  const Data data = load();
  EXPECT_THAT(levels(data.all), ElementsAre(1, 2, 3));
  EXPECT_THAT(data.all.labels, ElementsAre(0, 1, 1));
  EXPECT_EQ(data.train.count(), 2);
  EXPECT_THAT(notices, HasSubstr("val/ is not used"));
  put("plane/1.png", one_pixel(5));
  EXPECT_REFUSED(load(), "train/ and test/ look like splits, but plane/ would be in neither");
  request.rules = 2;
  EXPECT_THAT(load().all.class_names, ElementsAre("plane", "test", "train", "val"));
}

TEST_F(ImageFolder, SplitsGoByTheirUsualNamesInAnyCase) {
  int number = 0;
  for (const std::vector<std::string>& names :
       std::vector<std::vector<std::string>>{{"training", "testing"},
                                             {"seg_train/seg_train", "seg_test/seg_test"},
                                             {"Training_Set", "TEST_SET"},
                                             {"train", "eval", "dev"},
                                             {"all/images/train2017", "all/images/my_val"},
                                             {"trainset", "testset"}}) {
    const std::string root = std::to_string(++number);
    for (size_t split = 0; split < names.size(); ++split) {
      put(fmt::format("{}/{}/a/1.png", root, names[split]), one_pixel(10 * split));
      put(fmt::format("{}/{}/b/1.png", root, names[split]), one_pixel(10 * split + 1));
    }
    const Data data = load(root);
    EXPECT_THAT(data.all.class_names, ElementsAre("a", "b")) << names[0];
    EXPECT_THAT(levels(data.all), ElementsAre(0, 1, 10, 11)) << names[0];
    EXPECT_EQ(data.train.count(), 2) << names[0];
  }
}

TEST_F(ImageFolder, ClassesThatAreNamedLikeSplitsStayClasses) {
  put("x/train/1.png", one_pixel(1));
  put("x/test_tube/1.png", one_pixel(2));
  EXPECT_THAT(load("x").all.class_names, ElementsAre("test_tube", "train"));
  EXPECT_THAT(notices, HasSubstr("train/ is not taken for a split"));
  put("y/bullet_train/1.png", one_pixel(1));
  put("y/freight_train/1.png", one_pixel(2));
  EXPECT_EQ(load("y").all.class_names.size(), 2U);
  for (const char* name : {"train/train", "train/car", "test/train"}) {
    put(fmt::format("z/{}/1.png", name), one_pixel(1));
  }
  EXPECT_THAT(load("z").all.class_names, ElementsAre("car", "train"));
}

TEST_F(ImageFolder, TheTrainingSplitSetsTheClasses) {
  int level = 0;
  for (const char* name : {"train/a", "train/c", "test/a", "test/b", "test/c"}) {
    put(fmt::format("{}/1.png", name), one_pixel(++level));
  }
  const Data data = load();
  EXPECT_THAT(data.all.class_names, ElementsAre("a", "c"));
  EXPECT_THAT(levels(data.test.value()), ElementsAre(3, 5));
  EXPECT_THAT(data.test->labels, ElementsAre(0, 1));
  EXPECT_THAT(notices, HasSubstr("only the test split has: b"));
  request.rules = 1;
  EXPECT_THAT(load().train.labels, ElementsAre(0, 2));
}

TEST_F(ImageFolder, TestImagesWithoutALabelLeaveTheTrainingLabels) {
  int level = 0;
  for (const char* name : {"train/a", "train/b", "test"}) {
    put(fmt::format("{}/1.png", name), one_pixel(++level));
  }
  EXPECT_THAT(load().all.labels, ElementsAre(0, 1));
  EXPECT_THAT(notices, HasSubstr("left out 1 test image without a label, such as test/1.png"));
  put("val/b/1.png", one_pixel(4));
  EXPECT_THAT(levels(load().test.value()), ElementsAre(4));
  put("train/loose.png", one_pixel(5));
  const Data unlabelled = load();
  EXPECT_THAT(levels(unlabelled.test.value()), ElementsAre(3));
  EXPECT_THAT(unlabelled.train.why_no_labels, HasSubstr("loose.png"));
}

TEST_F(ImageFolder, MasksDoNotJoinTheImages) {
  int number = 0;
  const auto with = [&](const std::vector<std::string>& names) {
    const std::string root = std::to_string(++number);
    for (const std::string& name : names) put(fmt::format("{}/{}/1.png", root, name), one_pixel(1));
    return load(root);
  };
  EXPECT_REFUSED(with({"train_images/a", "train_masks/a", "test_images/a"}),
                 "train_masks/ seems to hold the masks of train_images/");
  EXPECT_REFUSED(with({"train_rgb/a", "train_depth/a", "test_rgb/a"}),
                 "train_depth/ and train_rgb/");
  EXPECT_REFUSED(with({"train/Images", "train/Labels"}), "train/Labels/");
  EXPECT_REFUSED(with({"images/train", "annotations/train"}), "annotations/");
  EXPECT_EQ(with({"train_1/a", "train_2/a", "test/a"}).train.count(), 2);
  EXPECT_THAT(with({"mask", "no_mask"}).all.class_names, ElementsAre("mask", "no_mask"));
}

TEST_F(ImageFolder, FoldersFromZeroGoByValueAndOthersByName) {
  for (int i = 0; i < 11; ++i) put(fmt::format("{}/1.png", i), one_pixel(i));
  const Dataset all = load().all;
  EXPECT_EQ(all.class_names[10], "10");
  EXPECT_EQ(std::vector<int>(all.labels.begin(), all.labels.end()), levels(all));
  std::filesystem::remove_all(folder / "0");
  EXPECT_EQ(load().all.class_names[1], "10");
}

TEST_F(ImageFolder, AClassIsTheSameInEitherUnicodeForm) {
  put("train/e\u0301/1.png", one_pixel(2));
  put("train/f/1.png", one_pixel(1));
  put("test/\u00e9/1.png", one_pixel(3));
  const Dataset all = load().all;
  EXPECT_THAT(all.class_names, ElementsAre("f", "\u00e9"));
  EXPECT_THAT(levels(all), ElementsAre(1, 2, 3));
  EXPECT_THAT(all.labels, ElementsAre(0, 1, 1));
}

TEST_F(ImageFolder, ARunInsideTheDataIsNoData) {
  put("a.png", one_pixel(1));
  put("run/previews/step-00000001.png", one_pixel(2));
  put("run/options.toml", "");
  put("run/checkpoints/step-00000001.safetensors", "");
  EXPECT_THAT(levels(load().all), ElementsAre(1));
  EXPECT_THAT(levels(load("run/previews").all), ElementsAre(2));
}

TEST_F(ImageFolder, TwelveBitsInSixteenDrawANotice) {
  load("a.png", png_file(1, 2, {0, 4095}, 16));
  EXPECT_THAT(notices, HasSubstr("nearly black; `range`"));
  request.range = "0,4095";
  EXPECT_THAT(levels(load("a.png").all), ElementsAre(0, 255));
  EXPECT_EQ(notices, "");
}

TEST_F(ImageFolder, AMaskMeansTheSameHoweverItIsSaved) {
  const auto mask = [&](const std::string& file) {
    put("mask.png", file);
    notices.clear();
    return load_mask(folder / "mask.png", {1, 2, 1},
                     [&](const std::string& said) { notices += said; });
  };
  for (const std::string& file :
       {png_file(1, 2, {0, 255}), png_file(1, 2, {0, 1}), png_file(1, 2, {0, 255}, 16),
        png_file(1, 2, {0, 0, 0, 0, 255, 255, 255, 255}), png_file(1, 2, {255, 0, 255, 255}),
        png_file(1, 2, {0, 255, 0, 0})}) {
    EXPECT_THAT(mask(file), ElementsAre(0, 1));
    EXPECT_EQ(notices, "");
  }
  EXPECT_THAT(mask(png_file(1, 2, {255, 255})), ElementsAre(1, 1));
  EXPECT_THAT(notices, HasSubstr("everything is redrawn"));
  EXPECT_THAT(mask(png_file(1, 2, {0, 0})), ElementsAre(0, 0));
  EXPECT_THAT(notices, HasSubstr("nothing is redrawn"));
}

TEST_F(ImageFolder, MixedSizesGetAStatedDefaultAndAreAntialiased) {
  std::vector<int> stripes(48 * 72);
  for (size_t i = 0; i < stripes.size(); ++i) stripes[i] = i % 2 * 200;
  put("a.png", png_file(48, 72, stripes));
  put("b.jpg", jpeg_file(5, std::vector(25, 100)));
  for (int start = 0; start < 2; ++start) {
    EXPECT_EQ(load().all.shape, (ImageShape{32, 32, 1}));
    EXPECT_THAT(notices, HasSubstr("32x32; `size`"));
  }
  request.height = request.width = 4;
  const Dataset small = load().all;
  EXPECT_EQ(levels(small), std::vector(32, 100));
  EXPECT_THAT(load_image(folder / "a.png", small.shape),
              testing::Pointwise(testing::FloatNear(0.004), small.floats(0, 1)));
}

TEST_F(ImageFolder, RenamingAFileRenewsTheCache) {
  put("d/a.png", one_pixel(1));
  put("d/b.png", one_pixel(2));
  EXPECT_THAT(levels(load().all), ElementsAre(1, 2));
  std::filesystem::rename(folder / "d", folder / "e");
  EXPECT_THAT(load().all.class_names, ElementsAre("e"));
  std::filesystem::rename(folder / "e/a.png", folder / "e/c.png");
  EXPECT_THAT(levels(load().all), ElementsAre(2, 1));
}

TEST_F(ImageFolder, EveryBadFileIsNamedAndNoneIsHalfDecoded) {
  std::vector<int> noise(1024);
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = i * i * 7 % 251;
  const std::string png = png_file(32, 32, noise), jpeg = jpeg_file(32, noise);
  put("a.png", png.substr(0, png.size() - 60));
  put("b.jpg", jpeg.substr(0, jpeg.size() / 2));
  put("c.jpg", jpeg.substr(0, jpeg.size() / 2) + "\xff\xd9");
  put("good.jpg", jpeg);
  request.threads = 2;
  for (const char* part : {"3 images cannot be read", "a.png is cut short", "b.jpg is cut short",
                           "c.jpg is cut short"}) {
    EXPECT_REFUSED(load(), part);
  }
  EXPECT_REFUSED(load("x/a.png", ""), "a.png is empty");
  EXPECT_REFUSED(load("x/a.png", "<svg/>"), "a.png is not an image");
  std::string huge = jpeg;
  huge.replace(huge.find("\xff\xc0") + 5, 4, packed<uint16_t>({20000, 20000}, true));
  EXPECT_REFUSED(load("x/a.png", huge), "20000x20000 pixels, and the limit is");
}

#endif

}  // namespace
}  // namespace ddpm::test
