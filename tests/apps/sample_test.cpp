// ddpm sample, eval and data.
#include <numeric>

#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

const std::string kCases = golden_path("cases/");

class WholeModelCase : public ProgramTest, public ::testing::WithParamInterface<const char*> {};

TEST_P(WholeModelCase, MatchesFloat64PyTorch) {
  const std::string place = kCases + GetParam();
  ddpm(
      fmt::format("sample --model '{0}/model' --init-noise '{0}/noise.npy' $(cat '{0}/flags.txt') "
                  "--precision fp32 --out x.npy",
                  place));
  EXPECT_LT(relative_error(images("x.npy"), read_npy_images(place + "/expected.npy").values), 1e-4);
}

INSTANTIATE_TEST_SUITE_P(, WholeModelCase,
                         ::testing::Values("defaults", "grey-wide-linspace", "ho-flat-old-names",
                                           "flow-guided", "labels-guided", "v-cosine-fp16"));

class WithModel : public ProgramTest {
 protected:
  WithModel() {
    train("--steps 5 --conditional --timesteps 50 --schedule cosine --predict v --out run");
  }

  std::vector<float> sample(const std::string& flags) const {
    ddpm("sample --model run --steps 5 --precision fp32 --out x.npy " + flags);
    return images("x.npy");
  }
};

TEST_F(WithModel, TheBatchSizeDoesNotChangeTheImages) {
  const auto together = sample("--count 8 --batch 8 --each-label --guidance 2");
  for (const char* batch : {"1", "3"}) {
    EXPECT_LT(
        relative_error(sample(std::string("--count 8 --each-label --guidance 2 --batch ") + batch),
                       together),
        1e-5);
  }
  EXPECT_GT(relative_error(sample("--count 8 --each-label --guidance 2 --seed 1"), together), 0.1);
}

TEST_F(WithModel, AnNpzHoldsTheRoundedImagesAsRgb) {
  const std::vector<float> exact = sample("--count 3");
  ddpm("sample --model run --steps 5 --precision fp32 --count 3 --out x.npz");
  EXPECT_EQ(ddpm("data --data x.npz --out back.npy").at("channels"), 3);
  const std::vector<float> back = images("back.npy");
  ASSERT_EQ(back.size(), 3 * exact.size());
  for (size_t i = 0; i < back.size(); ++i)
    ASSERT_NEAR(back[i], std::clamp(exact[i / 3], -1.0F, 1.0F), 1.001 / 255);
  ddpm("sample --model run --steps 2 --count 3 --batch 2 --out files/ --trajectory strip.png");
  EXPECT_THAT(names_under(folder / "files"),
              ::testing::ElementsAre("00000.png", "00001.png", "00002.png"));
  EXPECT_THAT(read_file(folder / "strip.png"), ::testing::StartsWith("\x89PNG"));
}

#ifdef DDPM_WITH_VIPS
TEST_F(WithModel, EditsInpaintsAndInterpolatesImageFiles) {
  std::vector<int> top_half(64);
  std::fill_n(top_half.begin(), 32, 255);
  write_file(folder / "mask.png", png_file(8, 8, top_half));
  write_file(folder / "a.png", png_file(8, 8, std::vector(64, 51)));
  write_file(folder / "b.png", png_file(8, 8, std::vector(64, 204)));
  const std::vector<float> a(64, -0.6F), b(64, 0.6F);

  const std::vector<float> inpainted = sample("--image a.png --mask mask.png --count 1");
  EXPECT_GT(relative_error(std::span(inpainted).first(32), std::span(a).first(32)), 0.1);
  EXPECT_LT(relative_error(std::span(inpainted).last(32), std::span(a).last(32)), 1e-6);
  EXPECT_LT(relative_error(sample("--image a.png --strength 0.2 --count 1"), a), 0.15);

  const std::vector<float> way =
      sample("--interpolate a.png b.png --count 3 --steps 50 --trajectory t.gif");
  EXPECT_LT(relative_error(std::span(way).first(64), a), 0.1);
  EXPECT_LT(relative_error(std::span(way).last(64), b), 0.1);
  EXPECT_THAT(read_file(folder / "t.gif"), ::testing::StartsWith("GIF"));
}
#endif

TEST_F(WithModel, SamplingRefusesBeforeAnyWork) {
  for (const auto& [flags, cause] :
       std::vector<std::pair<std::string, std::string>>{{"--steps 0", "1 to 50"},
                                                        {"--steps 51", "1 to 50"},
                                                        {"--sampler ddpm --eta 1", "eta"},
                                                        {"--variance learned", "variance"},
                                                        {"--label shoe", "shoe"},
                                                        {"--guidance 2", "--label"},
                                                        {"--strength 0.5", "--image"},
                                                        {"--size 7", "--size"},
                                                        {"--out x.jpeg", ".png"},
                                                        {"--count -1", "--count"},
                                                        {"--model data", "no model"},
                                                        {"--init-noise micro.json", "micro.json"},
                                                        {"--trajectory t.mp4", ".gif"}}) {
    expect_refusal("sample --model run --out x.png " + flags, cause);
    EXPECT_FALSE(std::filesystem::exists(folder / "x.png"));
  }
}

TEST_F(WithModel, TheBoundIsTheSumOfItsPartsAndOfItsSteps) {
  const Json bound =
      ddpm("eval --model run --data data --metric bpd --count 2 --per-step steps.csv");
  const double prior = bound.at("prior"), steps = bound.at("steps"), decoder = bound.at("decoder");
  EXPECT_EQ(bound.at("precision"), "fp32");  // on every device
  EXPECT_NEAR(bound.at("bpd"), prior + steps + decoder, 1e-9);
  std::istringstream rows(read_file(folder / "steps.csv"));
  std::vector<double> terms;
  std::string row;
  for (std::getline(rows, row); std::getline(rows, row);)
    terms.push_back(std::stod(row.substr(row.find(',') + 1)));
  ASSERT_EQ(terms.size(), 50U);
  EXPECT_NEAR(terms[0], decoder, 1e-6);
  EXPECT_NEAR(std::accumulate(terms.begin() + 1, terms.end(), 0.0), steps, 1e-5);
}

TEST_F(WithModel, ScoresDoNotDependOnTheBatch) {
  const auto loss = [&](int batch) -> double {
    return ddpm(fmt::format("eval --model run --data data --precision fp32 --batch {}", batch))
        .at("loss");
  };
  EXPECT_NEAR(loss(7), loss(50), 1e-6);
}

using Data = ProgramTest;

TEST_F(Data, SaysWhatTheTrainerWouldSee) {
  const Json seen = ddpm("data --data data --size 4x6 --channels 3");
  for (const auto& [key, value] :
       {std::pair{"count", 120}, {"channels", 3}, {"height", 4}, {"width", 6}, {"classes", 2}}) {
    EXPECT_EQ(seen.at(key), value) << key;
  }
  EXPECT_EQ(ddpm("data --data data --split test").at("count"), 6);
}

TEST_F(Data, TheForwardProcessGoesFromTheImageToNoise) {
  ddpm("data --data data --count 1 --size 32 --out clean.npy");
  ddpm("data --data data --count 1 --size 32 --noised --out noised.npy");
  const std::vector<float> moments = images("noised.npy");
  EXPECT_EQ(relative_error(std::span(moments).first(1024), images("clean.npy")), 0);
  const auto last = std::span(moments).last(1024);
  EXPECT_NEAR(std::accumulate(last.begin(), last.end(), 0.0) / 1024, 0, 0.125);
  EXPECT_NEAR(std::inner_product(last.begin(), last.end(), last.begin(), 0.0) / 1024, 1, 0.18);
}

}  // namespace
}  // namespace ddpm::test
