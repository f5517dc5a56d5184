// The files and models that people bring: none is overwritten, and each is taken for what it is.
#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::Not;

class GivenFiles : public ProgramTest {
 protected:
  void copy_model(const std::string& name, const Json& scheduler_keys = Json::object()) const {
    fs::create_directories(folder / name);
    fs::copy(golden_path("cases/defaults/model"), folder / name, fs::copy_options::recursive);
    change(name + "/scheduler/scheduler_config.json", scheduler_keys);
  }

  void change(const std::string& name, const Json& keys) const {
    Json json = read_json(folder / name);
    json.update(keys);
    write_file(folder / name, to_text(json));
  }

  // Keeps what it said in `said`.
  std::vector<float> draw(const std::string& flags) {
    const Finished run = shell("\"$DDPM\" sample --count 1 --steps 3 --out x.npy " + flags);
    said = run.err;
    if (run.status != 0) throw std::runtime_error(flags + "\n" + run.err);
    return images("x.npy");
  }

  std::string said;
};

TEST_F(GivenFiles, NoOutputReplacesAnInputOrAnotherOutput) {
  train("--steps 1 --out run");
  ddpm("data --data data --count 4 --out set.npy");
  fs::create_symlink("set.npy", folder / "link.npy");
  fs::create_hard_link(folder / "set.npy", folder / "twin.npy");
  fs::create_symlink("new.png", folder / "to-new.png");
  const std::string before = read_file(folder / "set.npy");
  for (const char* arguments :
       {"data --data set.npy --count 2 --out ./set.npy", "data --data link.npy --out set.npy",
        "data --data set.npy --out link.npy", "data --data set.npy --out twin.npy",
        "sample --model run --init-noise set.npy --out data/../set.npy",
        "eval --model run --data data --per-step data/train-labels-idx1-ubyte",
        "eval --model run --data data --per-step run/model/unet/config.json",
        "eval --model run --data data --per-step run/checkpoints/step-00000001.safetensors"}) {
    expect_refusal(arguments, "would overwrite");
  }
  for (const char* outputs : {"new.png --trajectory ./new.png", "new.png --trajectory to-new.png",
                              "new/ --trajectory new/00001.png"}) {
    expect_refusal(fmt::format("sample --model run --out {}", outputs), "would both write");
  }
  EXPECT_EQ(read_file(folder / "set.npy"), before);
  EXPECT_FALSE(fs::exists(folder / "new"));
  for (int twice = 0; twice < 2; ++twice) ddpm("sample --model run --steps 1 --out run/mine.png");
}

TEST_F(GivenFiles, AnEmptyValueIsRefusedByEveryCommand) {
  for (const char* arguments :
       {"train --data data --out x --lr ''", "train --data data --out x --config ''",
        "sample --model m --out x.png --eta ''", "eval --model m --data data --split ''",
        "data --data data --size ''", "bench train --model ''"}) {
    expect_refusal(arguments, "the value is empty");
  }
}

TEST_F(GivenFiles, OtherSchedulersGiveTheirTrainingProcess) {
  copy_model("plain");
  const std::string flags = " --sampler ddim --spacing trailing";
  const std::vector<float> unclipped = draw("--model plain --clip none" + flags);
  copy_model("solver", {{"_class_name", "DPMSolverMultistepScheduler"},
                        {"solver_order", 2},
                        {"variance_type", nullptr},
                        {"clip_sample", true}});
  EXPECT_EQ(draw("--model solver" + flags), unclipped);
  EXPECT_THAT(said,
              ::testing::AllOf(HasSubstr("default sampler is dpm++"), Not(HasSubstr("unknown"))));
  EXPECT_EQ(ddpm("sample --model solver --count 1 --out x.npy").at("sampler"), "dpm++");
  copy_model("pndm", {{"_class_name", "PNDMScheduler"}, {"rescale_betas_zero_snr", true}});
  EXPECT_EQ(draw("--model pndm" + flags), unclipped);

  copy_model("heun");
  write_file(folder / "heun/scheduler/scheduler_config.json",
             R"({"_class_name": "HeunDiscreteScheduler"})");
  copy_model("latent-betas",
             {{"beta_start", 0.00085}, {"beta_end", 0.012}, {"clip_sample", nullptr}});
  EXPECT_EQ(draw("--model heun" + flags), draw("--model latent-betas" + flags));
  copy_model("flow", {{"_class_name", "UniPCMultistepScheduler"}, {"use_flow_sigmas", true}});
  expect_refusal("sample --model flow --out x.npy", "use_flow_sigmas");
  copy_model("edm", {{"_class_name", "EDMEulerScheduler"}});
  expect_refusal("sample --model edm --out x.npy", "EDMEulerScheduler");
}

TEST_F(GivenFiles, ACheckpointOfDiffusersTakesItsEmaAndTheScheduleAbove) {
  copy_model("out", {{"beta_schedule", "squaredcos_cap_v2"}});
  const std::vector<float> expected = draw("--model out");
  fs::create_directories(folder / "out/checkpoint-500/unet");
  fs::copy(folder / "out/unet", folder / "out/checkpoint-500/unet_ema");
  fs::copy(folder / "out/unet/config.json", folder / "out/checkpoint-500/unet");
  change("out/checkpoint-500/unet_ema/config.json", {{"decay", 0.9999}, {"power", 0.75}});
  EXPECT_EQ(draw("--model out/checkpoint-500"), expected);
  EXPECT_THAT(said, ::testing::AllOf(HasSubstr("unet_ema"), Not(HasSubstr("unknown"))));
  EXPECT_EQ(draw("--model out/checkpoint-500/unet_ema/"), expected);
}

TEST_F(GivenFiles, AFolderOfTheHubsCacheMeansItsMainSnapshot) {
  copy_model("models--a--b/snapshots/old", {{"beta_end", 0.03}});
  copy_model("models--a--b/snapshots/new");
  write_file(folder / "models--a--b/refs/main", "new");
  EXPECT_EQ(draw("--model models--a--b"), draw("--model models--a--b/snapshots/new"));
}

TEST_F(GivenFiles, LatentsAreNeverWrittenAsPictures) {
  copy_model("latent");
  change("latent/model_index.json", {{"vqvae", Json::array({"diffusers", "VQModel"})}});
  for (const char* outputs : {"l.png", "l.npz", "l/", "l.npy --trajectory l.png"}) {
    expect_refusal(fmt::format("sample --model latent --out {}", outputs), "vqvae (VQModel)");
  }
  expect_refusal("eval --model latent --data data", "this data is pictures");
  draw("--model latent");
  EXPECT_THAT(said, HasSubstr("latents, not pictures"));
}

TEST_F(GivenFiles, StepsThatStartFarFromNoiseGiveWayUnlessAskedFor) {
  copy_model("model");
  const std::string flags = "--model model --sampler ddim --size 8 --steps ";
  const std::vector<float> trailing = draw(flags + "340 --spacing trailing");
  EXPECT_EQ(draw(flags + "340"), trailing);
  EXPECT_THAT(said, HasSubstr("taking --spacing trailing"));
  EXPECT_NE(draw(flags + "340 --spacing leading"), trailing);
  EXPECT_THAT(said, HasSubstr("start at t = 678 of 1000"));

  copy_model("later", {{"steps_offset", 586}});  // the last whose alpha_bar is over 0.03
  const std::vector<float> later = draw(flags + "1 --model later");
  EXPECT_EQ(draw(flags + "1"), later);
  EXPECT_EQ(draw("--model model --size 8 --steps 1"), later);
  EXPECT_NE(draw(flags + "1 --spacing leading"), later);
  EXPECT_EQ(draw(flags + "2"), draw(flags + "2 --spacing leading"));
  EXPECT_THAT(said, Not(HasSubstr("trailing")));
}

// The data's pixels scatter by 0.036 about each image's mean.
TEST_F(GivenFiles, FewStepsWithNoSamplerDrawCleanImagesUnderTheLargeVariance) {
  train("--steps 200 --precision fp32 --predict v --variance large --out run");
  const auto scatter = [&](const std::string& flags) {
    const std::vector<float> image = draw("--model run " + flags);
    double sum = 0, squares = 0;
    for (const float value : image) {
      sum += value / 64;
      squares += value * value / 64;
    }
    return std::sqrt(squares - sum * sum);
  };
  EXPECT_LT(scatter("--steps 1"), 0.35);  // noise that is clipped gives 0.7
  for (const char* steps : {"5", "20", "100"})
    EXPECT_LT(scatter(fmt::format("--steps {}", steps)), 0.15) << steps;
  EXPECT_THAT(said, HasSubstr("--sampler ddpm --spacing leading --variance small"));
  EXPECT_GT(scatter("--steps 5 --sampler ddpm"), 0.3);
  EXPECT_THAT(said, HasSubstr("leaves noise"));
  EXPECT_THAT(shell("\"$DDPM\" sample --model run --count 1 --out x.npy").err,
              HasSubstr("--steps 20 is 50 times faster"));
}

TEST_F(GivenFiles, OneNoiseServesEachLabelAndAnNpzHoldsTheLabels) {
  train("--steps 5 --conditional --out run");
  ddpm("data --data data --count 1 --out noise.npy");
  const std::string flags = "sample --model run --sampler ddim --steps 2 --init-noise noise.npy ";
  std::vector<float> expected;
  for (const char* label : {"0", "1"}) {
    ddpm(flags + "--out x.npy --label " + label);
    for (const float value : images("x.npy")) expected.push_back(value);
  }
  ddpm(flags + "--each-label --out x.npy");
  EXPECT_LT(relative_error(images("x.npy"), expected), 1e-5);
  ddpm("sample --model run --steps 1 --each-label --count 3 --out x.npz");
  EXPECT_THAT(read_file(folder / "x.npz"), HasSubstr("\n" + packed<int64_t>({0, 1, 0})));
  EXPECT_EQ(ddpm("data --data x.npz").at("classes"), 2);
  ddpm("sample --model run --steps 1 --count 3 --out x.npz");
  EXPECT_EQ(ddpm("data --data x.npz").at("classes"), 0);
}

TEST_F(GivenFiles, ACountSaysWhenItMissesClassesAndCanBeSpread) {
  write_file(folder / "sorted.npz",
             zip_file({{"x.npy", npy_file("|u1", "(20, 1, 1)", "abcdefghijklmnopqrst")},
                       {"y.npy",
                        npy_file("|u1", "(20,)", std::string(10, '\0') + std::string(10, '\1'))}}));
  const auto picked = [&](const std::string& flags) {
    said = shell("\"$DDPM\" data --data sorted.npz --count 4 --out x.npy " + flags).err;
    std::string letters;
    for (const float value : images("x.npy"))
      letters += static_cast<char>(std::lround((value + 1) * 127.5));
    return letters;
  };
  EXPECT_EQ(picked(""), "abcd");
  EXPECT_THAT(said, HasSubstr("only 1 of the 2 classes; --pick"));
  EXPECT_EQ(picked("--pick even"), "chmr");
  EXPECT_THAT(said, Not(HasSubstr("classes")));
  const std::string random = picked("--pick random");
  EXPECT_EQ(std::set(random.begin(), random.end()).size(), 4U);
  EXPECT_EQ(picked("--pick random"), random);
  EXPECT_NE(picked("--pick random --seed 1"), random);
}

#ifdef DDPM_WITH_VIPS
TEST_F(GivenFiles, FoldersOfImagesAndMasksPairByName) {
  train("--steps 5 --out run");
  for (int i = 0; i < 3; ++i) {
    std::vector<int> mask(64, 0);
    std::fill_n(mask.begin() + 16 * i, 16, 255);
    write_file(folder / fmt::format("in/{}.jpg", i), jpeg_file(1, {60 * i}));
    write_file(folder / fmt::format("masks/{}.png", i), png_file(8, 8, mask));
  }
  const std::string flags =
      "sample --model run --sampler ddim --steps 3 --precision fp32 --out x.npy ";
  EXPECT_EQ(ddpm(flags + "--image in --mask masks --batch 2").at("count"), 3);
  const std::vector<float> together = images("x.npy");
  for (int i = 0; i < 3; ++i) {
    ddpm(fmt::format("{0} --count 3 --image in/{1}.jpg --mask masks/{1}.png", flags, i));
    const std::vector<float> alone = images("x.npy");
    const auto part = [&](const std::vector<float>& all) {
      return std::vector(all.begin() + 64 * i, all.begin() + 64 * (i + 1));
    };
    EXPECT_LT(relative_error(part(together), part(alone)), 1e-4) << i;
  }
  EXPECT_EQ(ddpm(flags + "--image in --mask masks/0.png --count 7").at("count"), 7);
  expect_refusal("sample --model run --image in --mask masks --out masks/1.png", "would overwrite");
  expect_refusal("sample --model run --image in --out in/", "would overwrite");
  expect_refusal("data --data masks --out masks/1.png", "would overwrite");
  fs::remove(folder / "masks/1.png");
  expect_refusal(flags + "--image in --mask masks", "1.jpg does not have exactly one mask");
}
#endif

}  // namespace
}  // namespace ddpm::test
