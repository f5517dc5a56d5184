// Latent models and the transformer, through the program. tests/peer/make_latent_goldens.py has
// written the pipelines, and diffusers' results.
#include "engine/io/files.h"
#include "tests/apps/program.h"
#include "tests/support/launcher.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;

class Latents : public ProgramTest {
 protected:
  Latents() {
    fs::copy(golden_path("latent"), folder.path(), fs::copy_options::recursive);
    write_file(folder / "dit.json", R"({"_class_name": "DiTTransformer2DModel", "sample_size": 4,
        "num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 8})");
  }

  static std::string training(const std::string& flags) {
    return "train --data data --model dit.json --autoencoder dit/vae --batch 12 --warmup 2 --flip "
           "--preview-every 0 --eval-every 0 --precision fp32 --recipe fast " +
           flags;
  }

  Images drawn(const std::string& flags) const {
    ddpm("sample --precision fp32 --out x.npy " + flags);
    return read_npy_images(folder / "x.npy");
  }
};

TEST_F(Latents, BenchTimesTheDecoder) {
  const std::string bench = "bench decode --model dit/vae --runs 1 --steps 1 ";
  const Json one = ddpm(bench + "--size 8 --profile"),
             three = ddpm(bench + "--size 8 --batch 3 --plan");
  EXPECT_GT(one.at("ms"), 0);
  EXPECT_FALSE(one.at("profile").empty());
  EXPECT_NEAR(three.at("flops").get<double>() / one.at("flops").get<double>(), 3, 0.01);
  expect_refusal("bench decode", "has an autoencoder, such as");
  expect_refusal(bench + "--size 2048", "at most 1024");
  expect_refusal("bench decode --model dit/transformer", "contains no autoencoder");
}

TEST_F(Latents, DiffusersPipelinesGiveItsPictures) {
  for (const auto& [name, flags] : {std::pair{"dit", "--label 1 --guidance 2"}, {"ldm", ""}}) {
    for (const int side : {4, 6}) {
      const Images ours = drawn(fmt::format(
          "--model {0} --steps 4 --init-noise {0}/noise-{1}.npy {2}", name, side, flags));
      EXPECT_LT(relative_error(ours.values, images(fmt::format("{}/pictures-{}.npy", name, side))),
                1e-4)
          << name << " at " << side;
    }
  }
  EXPECT_EQ(drawn("--model dit --steps 2 --count 1 --latents").shape, (ImageShape{4, 4, 4}));
  EXPECT_EQ(drawn("--model ldm --steps 2 --count 1 --size 12x8").shape, (ImageShape{12, 8, 3}));
}

TEST_F(Latents, ARunLearnsItsClassesAndItsFolderNeedsNothingElse) {
  const Json run =
      ddpm(training("--conditional --steps 150 --lr 1e-2 --muon-lr 1e-2 --out run "
                    "--preview-every 150 --eval-every 150"));
  EXPECT_LT(run.at("held_out_loss"), 0.2);
  EXPECT_EQ(read_json(folder / "run/model/model_index.json").at("_class_name"), "DiTPipeline");
  EXPECT_EQ(read_json(folder / "run/model/scheduler/scheduler_config.json").at("clip_sample"),
            false);
  EXPECT_TRUE(state_at("run", 150, "decoder").empty()) << "checkpoints do not copy it";
  fs::remove_all(folder / "dit");
  fs::rename(folder / "run", folder / "moved");

  // The autoencoder is random, so a class is known by what it makes of that class's pictures.
  ddpm("data --data data --count 2 --channels 3 --out two.npy");
  const std::vector<float> both =
      drawn("--model moved --image two.npy --strength 0.001 --steps 1000 --latents").values;
  const std::vector dark(both.begin(), both.begin() + 64), bright(both.begin() + 64, both.end());
  for (const char* model : {"moved", "moved/checkpoints/step-00000150.safetensors"}) {
    const std::string flags = fmt::format("--model {} --steps 10 --count 1 --latents", model);
    EXPECT_LT(relative_error(drawn(flags + " --label 0").values, dark),
              relative_error(drawn(flags + " --label 1").values, dark));
    EXPECT_LT(relative_error(drawn(flags + " --label 1").values, bright),
              relative_error(drawn(flags + " --label 0").values, bright));
  }
  EXPECT_EQ(ddpm("eval --model moved --data data").at("trained_on"), 0);
  const std::string features = fmt::format(" --features '{}'", golden_path("dinov2").string());
  EXPECT_GT(ddpm("eval --model moved --data data --metric fd --count 8" + features).at("fd"), 0);
  ddpm("train --data data --model moved --no-conditional --steps 2 --batch 4 --out tuned");
  EXPECT_EQ(drawn("--model tuned --steps 2 --count 1").shape, (ImageShape{8, 8, 3}));
}

TEST_F(Latents, EncodingCarriesOnAndARunResumesToTheSameBits) {
  put_data("data", 300);
  ddpm(training("--steps 6 --out whole"));
  const std::vector<std::string> parts = names_under(folder / "cache/features");
  ASSERT_GE(parts.size(), 6U) << "three parts, each mirrored too";
  fs::remove(folder / "cache/features" / parts[0]);
  write_file(folder / "cache/features" / parts[1], "damaged");
  const auto written = fs::last_write_time(folder / "cache/features" / parts[1]);
  ddpm(training("--steps 6 --save-every 3 --no-stream --out parts"));
  EXPECT_NE(fs::last_write_time(folder / "cache/features" / parts[1]), written);
  EXPECT_EQ(names_under(folder / "cache/features"), parts);

  fs::remove(checkpoint("parts", 6));
  fs::remove_all(folder / "parts/model");  // as if it was killed in its first save
  fs::remove_all(folder / "cache");
  ddpm("train --out parts --resume --stream");
  EXPECT_TRUE(state_at("parts", 6) == state_at("whole", 6));
#ifdef DDPM_MPIEXEC
  fs::remove_all(folder / "cache");
  ddpm(training("--steps 6 --device cpu --out ranks"), mpi_launcher(2));
  EXPECT_LT(relative_error(losses("ranks"), losses("whole")), 1e-4);
#endif
}

TEST_F(Latents, InpaintingKeepsTheOtherPixelsAsGiven) {
  std::vector<float> mask(12 * 12);
  std::fill_n(mask.begin(), 12 * 5, 1);
  save_images(folder / "mask.npy", mask, {12, 12, 1});
  const std::vector<float> given = images("ldm/pictures-6.npy");
  const std::vector<float> result =
      drawn(
          "--model ldm --size 12 --steps 4 --image ldm/pictures-6.npy --mask mask.npy "
          "--trajectory t.png")
          .values;
  ASSERT_EQ(result.size(), given.size());
  for (size_t i = 0; i < given.size(); ++i)
    ASSERT_EQ(result[i] == given[i], mask[i / 3 % mask.size()] == 0) << i;
}

TEST_F(Latents, WhatCannotWorkIsNamed) {
  expect_refusal(training("--out x --size 10"), "use --size 12");
  expect_refusal(training("--out x --size 8x12"), "only square images");
  expect_refusal(training("--out x --autoencoder dit/transformer"), "contains no autoencoder");
  expect_refusal(training("--out x --dropout 0.1"), "takes no --dropout");
  expect_refusal("train --data data --model ldm --autoencoder dit --out x", "leave that out");
  ddpm("sample --model ldm --steps 1 --latents --out latents.npy");
  expect_refusal(
      "train --data latents.npy --data-layout nchw --data-range=-9,9 --model ldm --out x",
      "channels");
  expect_refusal("sample --model dit --latents --out x.png", "only an .npy");
  expect_refusal("sample --model dit --clip x0 --out x.png", "no range");
  expect_refusal("eval --model ldm --data data --metric bpd", "no likelihood");
  Json index = read_json(folder / "ldm/model_index.json");
  index["text_encoder"] = {"transformers", "CLIPTextModel"};
  write_file(folder / "ldm/model_index.json", index.dump());
  expect_refusal("sample --model ldm --out x.png", "text_encoder (CLIPTextModel)");
  EXPECT_FALSE(fs::exists(folder / "x"));
}

}  // namespace
}  // namespace ddpm::test
