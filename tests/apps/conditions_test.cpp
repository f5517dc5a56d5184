// Models that take an image or numbers, or keep their data's units, through the program.
#include <numbers>

#include "engine/io/files.h"
#include "tests/apps/program.h"
#include "tests/support/launcher.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Not;

class Conditioned : public ProgramTest {
 protected:
  using Pixel = std::function<float(int image, int y, int x, int channel)>;

  static std::vector<float> values_of(int count, ImageShape shape, const Pixel& pixel) {
    std::vector<float> values;
    for (int64_t i = 0; i < count * shape.values(); ++i) {
      const auto at = static_cast<int>(i / shape.channels);
      values.push_back(pixel(at / shape.width / shape.height, at / shape.width % shape.height,
                             at % shape.width, static_cast<int>(i % shape.channels)));
    }
    return values;
  }

  void put_images(const std::string& name, int count, ImageShape shape, const Pixel& pixel) const {
    save_images(folder / name, values_of(count, shape, pixel), shape);
  }

  // Smooth, different in each image and channel, and within ±1.
  static float wave(int image, int y, int x, int channel) {
    std::mt19937 random(image * 4 + channel);
    const auto number = [&] { return static_cast<float>(random() % 2001) / 1000 - 1; };
    const float across = number(), down = number(), phase = number();
    return std::sin(0.6F * (across * x + down * y) + 3 * phase);
  }

  // Images of 8×8 in `set`, each with its number in a metadata.csv, and those of 4×4 in `small`.
  void put_pairs(int count = 120) const {
    put_images("set/", count, {8, 8, 3}, wave);
    put_images("small/", count, {4, 4, 1},
               [](int i, int y, int x, int) { return wave(i, 2 * y, 2 * x, 0); });
    std::string rows = "file_name,label,mass\n";
    for (int i = 0; i < count; ++i) rows += fmt::format("{:05}.png,{},{}\n", i, i % 2, 100 + i);
    write_file(folder / "set/metadata.csv", rows);
  }

  static constexpr const char* kEveryCondition =
      "--data set --condition small --condition-columns mass --conditional --precision fp32 ";
  // The run with which each task has a known answer.
  static constexpr const char* kKnownAnswer =
      "train --model tiny --recipe fast --steps 500 --batch 16 --eval-every 0 --preview-every 500 "
      "--out run ";

  std::vector<float> drawn(const std::string& flags) const {
    ddpm("sample --precision fp32 --out x.npy " + flags);
    return images("x.npy");
  }
};

TEST_F(Conditioned, AnImageThatIsAFunctionOfTheOthersChannelsIsLearned) {
  const auto target = [](int i, int y, int x, int) { return wave(i, y, x, 0) * wave(i, y, x, 1); };
  put_images("from.npy", 1000, {16, 16, 2}, wave);
  put_images("to.npy", 1000, {16, 16, 1}, target);
  ddpm(kKnownAnswer + std::string("--data to.npy --condition from.npy"));
  put_images("new.npy", 16, {16, 16, 2},
             [](int i, int y, int x, int c) { return wave(i + 5000, y, x, c); });
  const std::vector<float> wanted = values_of(
      16, {16, 16, 1}, [&](int i, int y, int x, int c) { return target(i + 5000, y, x, c); });
  const std::vector<float> result = drawn("--model run --condition new.npy --steps 20");
  ASSERT_EQ(result.size(), wanted.size());
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(result[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  fmt::print("relative L2 error {:.3f}\n", std::sqrt(error / size));
  EXPECT_LT(std::sqrt(error / size), 0.2);
  const Json scores = ddpm("eval --model run --data to.npy --condition from.npy");
  EXPECT_EQ(scores.at("trained_on"), 0);
  EXPECT_GT(scores.at("psnr"), 26);
  EXPECT_FALSE(scores.contains("condition_psnr")) << "it has other channels";
}

TEST_F(Conditioned, DiscsGetTheRadiusThatIsAskedFor) {
  constexpr int kCount = 1000;
  const auto radius_of = [](int i) { return 2 + 4.0F * (i * 37 % kCount) / kCount; };
  const auto disc = [&](int i, int y, int x, int) {
    const float distance = std::hypot(y - 7.5F - wave(i, 0, 0, 0), x - 7.5F - wave(i, 0, 0, 1));
    return std::clamp(2 * (radius_of(i) - distance), -1.0F, 1.0F);
  };
  std::vector<float> radii(kCount);
  for (int i = 0; i < kCount; ++i) radii[i] = radius_of(i);
  write_file(
      folder / "discs.npz",
      zip_file({{"images.npy", npy_file("<f4", "(1000, 16, 16)",
                                        packed<float>(values_of(kCount, {16, 16, 1}, disc)))},
                {"radius.npy", npy_file("<f4", "(1000,)", packed<float>(radii))}}));
  ddpm(kKnownAnswer + std::string("--data discs.npz --condition-columns radius"));
  for (const double asked : {2.5, 4.0, 5.5}) {
    const std::vector<float> discs =
        drawn(fmt::format("--model run --condition-values radius={} --steps 20 --count 8", asked));
    double error = 0;
    for (int i = 0; i < 8; ++i) {
      double area = 0;
      for (int p = 0; p < 256; ++p) area += std::clamp(discs[i * 256 + p] / 2 + 0.5, 0.0, 1.0);
      error += std::abs(std::sqrt(area / std::numbers::pi) - asked) / 8;
    }
    fmt::print("radius {}: mean error {:.3f} pixels\n", asked, error);
    EXPECT_LT(error, 0.3) << asked;
  }
  const Json column = read_json(folder / "run/model/ddpm.json").at("conditions").at("columns")[0];
  EXPECT_EQ(column.at("name"), "radius");
  EXPECT_NEAR(column.at("mean"), 4, 0.02);
  EXPECT_NEAR(column.at("deviation"), 4 / std::sqrt(12), 0.02);
  const std::string sample =
      "\"$DDPM\" sample --model run --steps 1 --count 1 --out x.npy --condition-values ";
  EXPECT_THAT(shell(sample + "radius=9").err, HasSubstr("far outside"));
  EXPECT_THAT(shell(sample + "Radius=6.1").err, Not(HasSubstr("far outside")));
}

TEST_F(Conditioned, FieldsComeBackInTheirOwnUnits) {
  constexpr double kMeans[] = {288, 101325}, kSwings[] = {10, 800};
  const auto field = [&](int i, int y, int x, int c) {
    return static_cast<float>(kMeans[c] + kSwings[c] * wave(i, y, x, c));
  };
  put_images("fields.npy", 1000, {16, 16, 2}, field);
  expect_refusal("train --data fields.npy --out run", "--data-range standard");
  ddpm(kKnownAnswer + std::string("--data fields.npy --data-range standard"));
  const std::vector<float> fields = drawn("--model run --steps 20 --count 128");
  for (int c = 0; c < 2; ++c) {
    double mean = 0, squares = 0;
    for (size_t i = c; i < fields.size(); i += 2) mean += 2.0 * fields[i] / fields.size();
    for (size_t i = c; i < fields.size(); i += 2)
      squares += 2 * std::pow(fields[i] - mean, 2) / fields.size();
    const double deviation = kSwings[c] / std::numbers::sqrt2;
    fmt::print("channel {}: the mean is off by {:.3f} deviations\n", c,
               (mean - kMeans[c]) / deviation);
    EXPECT_NEAR(mean, kMeans[c], deviation / 5);
    EXPECT_NEAR(std::sqrt(squares), deviation, deviation / 5);
  }

  // What a mask keeps returns as it was given, even far outside the data.
  put_images("start.npy", 1, {16, 16, 2},
             [&](int i, int y, int x, int c) { return 2 * field(i, y, x, c); });
  put_images("keep.npy", 1, {16, 16, 1}, [](int, int, int, int) { return 0.0F; });
  const std::string editing = "--model run --image start.npy --mask keep.npy --steps 2 --count 1 ";
  EXPECT_THAT(drawn(editing),
              ::testing::Pointwise(::testing::FloatNear(0.05F), images("start.npy")));
  ddpm("sample --precision fp32 --out kept/ " + editing);
  EXPECT_EQ(images("kept/00000.npy"), images("x.npy"));
  ddpm("data --data fields.npy --data-range standard --out same.npy");
  EXPECT_EQ(images("same.npy"), images("fields.npy"));
  EXPECT_EQ(ddpm("eval --model run --data fields.npy").at("count"), 50);
  expect_refusal("sample --model run --clip x0 --out x.npy", "no range");
  expect_refusal("eval --model run --data fields.npy --metric fd", "only pictures");
  expect_refusal("eval --model run --data fields.npy --data-range 0,2e5",
                 "trained with --data-range standard");
}

#ifdef DDPM_WITH_VIPS
TEST_F(Conditioned, ARunResumesToTheSameBitsFromItsFileAndOnTwoRanks) {
  put_pairs();
  const std::string run =
      kEveryCondition + std::string("--steps 8 --save-every 4 --preview-every 8 --eval-every 4 ");
  train(run + "--no-stream --out whole");
  ddpm("train --config whole/options.toml --stream --out again");
  EXPECT_TRUE(state_at("again", 8) == state_at("whole", 8));
#ifdef DDPM_MPIEXEC
  train(run + "--device cpu --out ranks", mpi_launcher(2));
  EXPECT_LT(relative_error(losses("ranks"), losses("whole")), 1e-4);
  const std::string sampling =
      "--model whole --condition small --condition-values mass=150 --count 5 --steps 3 --device "
      "cpu";
  ddpm("sample --out two.npy " + sampling, mpi_launcher(2));
  EXPECT_LT(relative_error(images("two.npy"), drawn(sampling)), 1e-4);
#endif
  fs::remove(checkpoint("again", 8));
  fs::create_directory(folder / "moved");
  for (const char* name : {"set", "small", "again"})
    fs::rename(folder / name, folder / "moved" / name);
  ddpm("train --out moved/again --resume");
  EXPECT_TRUE(state_at("moved/again", 8) == state_at("whole", 8));
  fs::copy_file(folder / "moved/small/00001.png", folder / "moved/small/00000.png",
                fs::copy_options::overwrite_existing);
  expect_refusal("train --out moved/again --resume --steps 9", "not the data");
  expect_refusal("train --out whole --resume --condition-dropout 0.5", "condition-dropout");
}

TEST_F(Conditioned, ResultsAreNamedAfterTheirInputsAndGuidanceIsItsFormula) {
  put_pairs();
  train(kEveryCondition + std::string("--steps 30 --predict x0 --out run"));
  fs::create_directories(folder / "in/deep");
  fs::copy_file(folder / "small/00003.png", folder / "in/rose.png");
  fs::copy_file(folder / "small/00004.png", folder / "in/deep/tulip.v2.png");
  const std::string command =
      "sample --model run --steps 2 --condition-values mass=120 --condition ";
  ddpm(command + "in --out out/");
  EXPECT_TRUE(fs::exists(folder / "out/rose.png") && fs::exists(folder / "out/deep/tulip.v2.png"));
  ddpm(command + "in/rose.png --count 2 --out several/");
  EXPECT_THAT(names_under(folder / "several"), ::testing::ElementsAre("rose-0.png", "rose-1.png"));
  expect_refusal(command + "in --out out/", "is there already");
  expect_refusal(command + "in --out in/rose.png", "would overwrite");
  expect_refusal(command + "in --condition-values size=1 --out x.npy", "no column \"size\"");
  expect_refusal("eval --model run --data set", "needs a --condition");

  // One step of this model gives the network's output.
  const std::string step =
      "--model run --sampler ddim --spacing trailing --steps 1 --clip none --count 1 ";
  const std::vector<float> bare = drawn(step);
  for (const char* given : {"--condition in/rose.png", "--condition-values mass=110",
                            "--condition in/rose.png --label 1"}) {
    std::vector<float> expected = drawn(step + given);
    EXPECT_GT(relative_error(expected, bare), 1e-3) << given;
    for (size_t i = 0; i < bare.size(); ++i) expected[i] = bare[i] + 3 * (expected[i] - bare[i]);
    EXPECT_LT(relative_error(drawn(step + given + " --guidance 3"), expected), 1e-4) << given;
  }
  train("--data set --condition small --condition-dropout 0 --steps 1 --out always");
  expect_refusal("train --data set --model always --out tuned", "--condition none");
  ddpm("train --data set --model always --condition none --steps 1 --batch 2 --out tuned");
  EXPECT_EQ(drawn("--model tuned --steps 1 --count 1").size(), 64U);
  expect_refusal("sample --model always --out x.npy", "needs --condition");
  expect_refusal("sample --model always --condition in --guidance 2 --out x.npy",
                 "cannot be guided");
}

TEST_F(Conditioned, EvalGivesTheErrorsOfTheSamplesAndOfTheCondition) {
  put_images("set/", 4, {8, 8, 3}, [](int, int, int, int) { return 0.2F; });
  put_images("grey/", 4, {4, 4, 1}, [](int, int, int, int) { return -0.2F; });
  train("--data set --channels 3 --condition grey --steps 2 --out run");
  const Json scores = ddpm("eval --model run --data set --condition grey --precision fp32");
  EXPECT_NEAR(scores.at("condition_mae"), 0.2, 1e-6);
  EXPECT_NEAR(scores.at("condition_psnr"), -20 * std::log10(0.2), 1e-4);
  EXPECT_GT(scores.at("loss"), 0);
  double error = 0;
  for (const float value :
       drawn("--model run --condition grey " + scores.at("sampling").get<std::string>()))
    error += std::abs(std::clamp(value, -1.0F, 1.0F) - 0.2) / 2 / (4 * 192);
  EXPECT_NEAR(scores.at("mae"), error, 1e-5);
}

TEST_F(Conditioned, AFineTunedModelFirstDrawsAsBeforeInAnyArchitectureAndInLatents) {
  put_pairs();
  write_file(folder / "dit.json", R"({"_class_name": "DiTTransformer2DModel", "sample_size": 8,
      "num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 8})");
  const std::string latent = fmt::format("--autoencoder '{}'", golden_path("latent/dit").string());
  int count = 0;
  for (const std::string& model : {std::string(), "--model dit.json --dropout 0 " + latent}) {
    const std::string before = fmt::format("before{}", ++count),
                      after = fmt::format("after{}", count);
    train(fmt::format("--data set --channels 3 --steps 5 --precision fp32 --out {} {}", before,
                      model));
    ddpm(fmt::format(
        "train --data set --condition small --condition-columns mass --model {} --flip --batch 4 "
        "--steps 1 --lr 1e-30 --precision fp32 --out {}",
        before, after));
    const std::string sampling = " --steps 3 --count 2",
                      given = " --condition small --condition-values mass=130";
    const std::vector<float> plain = drawn(fmt::format("--model {}{}", before, sampling));
    EXPECT_LT(relative_error(drawn(fmt::format("--model {}{}{}", after, sampling, given)), plain),
              1e-5);
    ddpm(fmt::format("train --out {} --resume --steps 20 --lr 1e-2 --warmup 0", after));
    EXPECT_GT(relative_error(drawn(fmt::format("--model {}{}{}", after, sampling, given)),
                             drawn(fmt::format("--model {}{}", after, sampling))),
              1e-3);
    EXPECT_GT(ddpm(fmt::format("eval --model {} --data set --condition small", after)).at("psnr"),
              0);
    EXPECT_EQ(ddpm("check --device cpu --precision fp32 --batch 2 --model " + after).at("failures"),
              0);
  }
  const Json unet = read_json(folder / "after1/model/unet/config.json");
  EXPECT_EQ(unet.at("in_channels"), 3 + 1 + 2);
  EXPECT_EQ(unet.at("out_channels"), 3);
}
#endif

}  // namespace
}  // namespace ddpm::test
