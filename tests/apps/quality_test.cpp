// Scoring samples, and choosing a model by its score.
#include <set>

#include "engine/io/files.h"
#include "tests/apps/program.h"
#include "tests/support/launcher.h"

namespace ddpm::test {
namespace {

using Quality = ProgramTest;

const std::string kDino = golden_path("dinov2");
const std::string kFeatures = fmt::format(" --features '{}' --precision fp32 ", kDino);

TEST_F(Quality, TheDistancesArePyTorchs) {
  const std::string command = fmt::format(
      "eval --metric fd --data '{0}/real.npy' --samples '{0}/drawn.npy' {1}", kDino, kFeatures);
  const Json expected = read_json(kDino + "/expected.json"), scores = ddpm(command);
  for (const char* name : {"fd", "kd", "precision", "recall"})
    EXPECT_NEAR(scores.at(name).get<double>() / expected.at(name).get<double>(), 1, 1e-4) << name;
  EXPECT_EQ(scores.at("count"), 270);
  EXPECT_EQ(scores.at("data_count"), 270);
  EXPECT_EQ(scores.at("features"), kDino);

  const std::vector<std::string> cached = names_under(folder / "cache/features");
  ASSERT_EQ(cached.size(), 1U);
  EXPECT_EQ(ddpm(command), scores);
  write_file(folder / "cache/features" / cached[0], "damaged");
#ifdef DDPM_MPIEXEC
  EXPECT_NEAR(ddpm(command + "--device cpu", mpi_launcher(3)).at("fd"), scores.at("fd"), 1e-4);
#endif
  EXPECT_THAT(shell("\"$DDPM\" " + command + "--count 8").err, HasSubstr("fewer than the 12"));
}

TEST_F(Quality, PlantedCopiesAreFoundMirroredAndNoisyOnesToo) {
  const ImageShape shape = {8, 8, 3};
  const int64_t each = shape.values();
  // Smooth, as pictures are, so that their features tell them apart.
  const auto pictures = [&](int count, unsigned seed) {
    const std::vector<float> waves = random_values(9 * count, seed);
    std::vector<float> all(count * each);
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const float* wave = &waves[i / each * 9 + i % 3 * 3];
      all[i] = std::sin(wave[0] * (i / 3 % 8) / 2 + wave[1] * (i / 24 % 8) / 2 + 2 * wave[2]);
    }
    return all;
  };
  const std::vector<float> data = pictures(30, 1), noise = random_values(each, 3);
  std::vector<float> samples = pictures(20, 2);
  const auto image = [&](int n) { return std::vector(&data[n * each], &data[(n + 1) * each]); };
  std::vector<float> noisy = image(9);
  for (int64_t i = 0; i < each; ++i)
    noisy[i] = std::clamp(noisy[i] + 0.03F * noise[i], -1.0F, 1.0F);
  std::ranges::copy(image(5), &samples[2 * each]);
  std::ranges::copy(mirrored(image(7), shape), &samples[11 * each]);
  std::ranges::copy(noisy, &samples[17 * each]);
  save_images(folder / "data.npy", data, shape);
  save_images(folder / "samples.npy", samples, shape);

  const Json found = ddpm(
      "eval --metric copies --data data.npy --samples samples.npy --out pairs.png" + kFeatures);
  std::set<std::pair<int, int>> pairs;
  for (int i = 0; i < found.at("copy_count"); ++i)
    pairs.emplace(found["nearest"][i].at("sample"), found["nearest"][i].at("image"));
  EXPECT_EQ(pairs, (std::set<std::pair<int, int>>{{2, 5}, {11, 7}, {17, 9}}));
  EXPECT_EQ(found.at("copies"), 0.15);
  EXPECT_TRUE(std::filesystem::exists(folder / "pairs.png"));

  train("--steps 1 --out run");
  const Json own = ddpm("eval --metric copies --model run --data data --count 4" + kFeatures);
  EXPECT_EQ(own.at("data_count"), 114) << "the images that it was trained on";
}

TEST_F(Quality, AModelScoresAsItsSamplesDo) {
  train("--steps 3 --out run");
  const std::string eval = "eval --metric fd --data data --count 14" + kFeatures;
  ddpm("sample --model run --precision fp32 --sampler ddim --steps 4 --count 14 --out x.npz");
  EXPECT_NEAR(ddpm(eval + "--model run --sampler ddim --steps 4 --batch 5").at("fd"),
              ddpm(eval + "--samples x.npz").at("fd"), 1e-3);
}

TEST_F(Quality, RawSamplesSpanMinusOneToOneAndSetTheDatasSize) {
  std::string bright;
  for (int i = 0; i < 8 * 16; ++i) bright += little(static_cast<float>(i % 13) / 12);
  write_file(folder / "x.npy", npy_file("<f4", "(8, 1, 4, 4)", bright));
  const std::string eval = "eval --metric fd --data data --samples x.npy --count 8" + kFeatures;
  EXPECT_EQ(ddpm(eval), ddpm(eval + "--samples-range=-1,1 --samples-layout nchw --size 4"));
  EXPECT_NE(ddpm(eval), ddpm(eval + "--samples-range 0,1"));
}

TEST_F(Quality, SubsetsAreRandomAndLabelsFollowTheComparedData) {
  const auto put = [&](const std::string& name, const std::string& labels) {
    std::string pixels;
    for (const char label : labels) {
      for (int p = 0; p < 64; ++p)
        pixels += static_cast<char>(40 + label * 160 + pixels.size() * pixels.size() % 17);
    }
    const auto count = static_cast<uint32_t>(labels.size());
    write_file(folder / name / "train-images-idx3-ubyte", idx_file({count, 8, 8}, pixels));
    write_file(folder / name / "train-labels-idx1-ubyte", idx_file({count}, labels));
  };
  put("sorted", std::string(60, '\0') + std::string(60, '\1'));
  put("uneven", std::string(18, '\0') + std::string(2, '\1'));
  put("dark", std::string(20, '\0'));
  std::filesystem::remove(folder / "sorted/train-labels-idx1-ubyte");
  const auto distance = [&](const std::string& flags) -> double {
    return ddpm("eval --metric fd " + flags + kFeatures).at("fd");
  };
  for (const std::string sides : {"--samples sorted --data data", "--samples data --data sorted"})
    EXPECT_LT(distance(sides + " --count 60"), distance(sides + " --count 60 --pick first") / 10);

  train("--conditional --predict v --steps 250 --out run");
  ddpm("sample --model run --each-label --steps 20 --count 20 --out in-turn.npy");
  for (const std::string data : {"uneven", "dark"}) {
    EXPECT_LT(distance("--model run --count 20 --data " + data),
              distance("--samples in-turn.npy --data " + data) / 5);
  }
  EXPECT_THAT(shell("\"$DDPM\" eval --model run --data dark").err,
              ::testing::Not(HasSubstr("without labels")));
  EXPECT_THAT(shell("\"$DDPM\" eval --metric fd --model run --data data --count 8" + kFeatures).out,
              HasSubstr("8 images (picked at random from all of the data, 120 images), in fp32"));
}

TEST_F(Quality, TrainingKeepsTheBestModelAndChangesNoBit) {
  const std::string run = "--conditional --precision fp32 --predict v --steps 30 ";
  train(run + "--out quiet");
  train(run + "--fd-every 10 --fd-count 14 --out judged" + kFeatures);
  EXPECT_EQ(state_at("judged", 30), state_at("quiet", 30));
  std::vector<double> logged;
  for (const Json& line : metrics("judged")) {
    if (line.contains("fd")) logged.push_back(line.at("fd"));
  }
  ASSERT_EQ(logged.size(), 3U);
  const double least = *std::min_element(logged.begin(), logged.end());
  const Json best = read_json(folder / "judged/best/score.json");
  EXPECT_NEAR(best.at("fd"), least, 1e-4);
  EXPECT_NEAR(
      ddpm("eval --metric fd --model judged/best --data data --count 14" + kFeatures).at("fd"),
      least, 1e-3);

  write_file(folder / "judged/best/score.json",
             Json({{"version", 2}, {"features", kDino}, {"count", 14}, {"fd", 0}}).dump());
  ddpm("train --out judged --resume --steps 31");
  EXPECT_EQ(read_json(folder / "judged/best/score.json").at("fd"), 0);
  expect_refusal("train --out judged --resume --steps 32 --fd-count 20", "does not compare");

  // An earlier release took other images and labels.
  write_file(folder / "judged/best/score.json",
             Json({{"features", kDino}, {"count", 14}, {"fd", 0}}).dump());
  ddpm("train --out judged --resume --steps 32");
  EXPECT_EQ(read_json(folder / "judged/best/score.json").at("step"), 32);
  EXPECT_EQ(read_json(folder / "judged/earlier-best/score.json").at("fd"), 0);
}

TEST_F(Quality, ACheckpointIsAModelWithTwoSetsOfWeights) {
  train("--steps 8 --out early");
  train("--steps 8 --ema 0 --out unaveraged");
  train("--steps 16 --save-every 8 --out run");
  const auto drawn = [&](const std::string& model) {
    ddpm("sample --sampler ddim --steps 2 --count 2 --out x.npy --model " + model);
    return images("x.npy");
  };
  const std::string file = "run/checkpoints/step-00000008.safetensors";
  EXPECT_EQ(drawn(file), drawn("early"));
  EXPECT_LT(relative_error(drawn(file + " --weights raw"), drawn("unaveraged")), 1e-5);
  EXPECT_EQ(drawn("early --weights raw"), drawn(file + " --weights raw"));
  EXPECT_NE(drawn("early --weights raw"), drawn("early"));
  EXPECT_EQ(ddpm("eval --data data --model " + file), ddpm("eval --data data --model early"));
  train("--steps 1 --out from-file --model " + file);
  train("--steps 1 --out from-folder --model early");
  EXPECT_EQ(state_at("from-file", 1), state_at("from-folder", 1));
  expect_refusal("sample --model run/model --weights raw --out y.npy", "one set of weights");
  expect_refusal("sample --model run/model/unet/diffusion_pytorch_model.safetensors --out y.npy",
                 "is not a checkpoint");
}

TEST_F(Quality, TheStandardErrorIsTheScatterBetweenDraws) {
  train("--steps 40 --timesteps 20 --schedule cosine --predict v --out run");
  constexpr int kDraws = 16;
  for (int seed = 0; seed < kDraws; ++seed) put_data(fmt::format("data{}", seed), 90, seed + 1);
  double sum = 0, squares = 0, stated = 0;
  for (int seed = 0; seed < kDraws; ++seed) {
    const Json score = ddpm(fmt::format("eval --model run --data data{0} --seed {0}", seed));
    sum += score.at("loss").get<double>();
    squares += std::pow(score.at("loss").get<double>(), 2);
    stated += score.at("standard_error").get<double>() / kDraws;
  }
  const double seen = std::sqrt((squares - sum * sum / kDraws) / (kDraws - 1));
  EXPECT_NEAR(std::log(stated / seen), 0, std::log(2));

  // Of two images, it is half of their difference.
  const std::string bound = "eval --model run --data data1 --metric bpd --pick first --count ";
  const Json one = ddpm(bound + "1"), two = ddpm(bound + "2");
  EXPECT_TRUE(one.at("standard_error").is_null());
  EXPECT_NEAR(two.at("standard_error"),
              std::abs(two.at("bpd").get<double>() - one.at("bpd").get<double>()), 1e-3);
}

TEST_F(Quality, WhatHasNoMeaningIsRefused) {
  train("--steps 1 --out run");
  const std::string eval = "eval --data data" + kFeatures;
  expect_refusal(eval + "--metric fd", "either --model or --samples");
  expect_refusal(eval + "--metric fd --samples data --steps 5", "already generated");
  expect_refusal(eval + "--metric fd --model run --count 5", "6 or more");
  expect_refusal(eval + "--model run", "belong to --metric fd");
  expect_refusal("eval --metric fd --data data --model run --features run/model/unet",
                 "model_type");
  expect_refusal("train --data data --out other --fd-count 20", "needs --fd-every");
}

}  // namespace
}  // namespace ddpm::test
