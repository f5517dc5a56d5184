// ddpm train: what it learns, what leaves its result alone, and what it refuses.
#include <numeric>

#include "tests/apps/program.h"

#include "kernels/cpu/plans/plans.h"

namespace ddpm::test {
namespace {

using Train = ProgramTest;

TEST_F(Train, EveryObjectiveLearns) {
  int number = 0;
  for (const std::string objective :
       {"", "--predict x0", "--predict v --zero-snr", "--predict mean --loss vlb", "--loss vlb",
        "--loss min-snr --schedule cosine", "--loss hybrid", "--variance learned --loss vlb",
        "--precision bf16"}) {
    if (objective == "--precision bf16" && !has_bf16(*open_device())) continue;
    const auto held_out_after = [&](int steps) -> double {
      return train(
                 fmt::format("{} --steps {} --eval-every 999 --out {}", objective, steps, ++number))
          .at("held_out_loss");
    };
    EXPECT_LT(held_out_after(120), held_out_after(1) / 2) << objective;
  }
}

TEST_F(Train, AConditionalModelDrawsTheClassAskedFor) {
  train("--conditional --predict v --steps 250 --out run");
  const auto brightness = [&](const std::string& flags) {
    ddpm("sample --model run --sampler ddim --steps 10 --out x.npy " + flags);
    const std::vector<float> drawn = images("x.npy");
    return std::accumulate(drawn.begin(), drawn.end(), 0.0) / drawn.size();
  };
  EXPECT_LT(brightness("--label 0 --guidance 2"), -0.4);
  EXPECT_GT(brightness("--label 1"), 0.4);
}

TEST_F(Train, WatchingAndStreamingChangeNoBit) {
  train("--steps 20 --conditional --no-stream --out quiet");
  train(
      "--steps 20 --conditional --stream --save-every 5 --preview-every 5 --eval-every 5 --keep 2 "
      "--out watched");
  EXPECT_EQ(state_at("watched", 20), state_at("quiet", 20));
  EXPECT_EQ(names_under(folder / "watched/previews").size(), 4U);
  EXPECT_THAT(names_under(folder / "watched/checkpoints"),
              ::testing::ElementsAre("step-00000015.safetensors", "step-00000020.safetensors"));
  EXPECT_TRUE(metrics("watched")[9].contains("held_out_loss"));
}

TEST_F(Train, ResumingInsideTheWarmUpAndMidEpochChangesNoBit) {
  train("--steps 20 --out whole");
  train("--steps 7 --out parts");
  ddpm("train --out parts --resume --steps 20 --threads 1");
  EXPECT_EQ(state_at("parts", 20), state_at("whole", 20));
  EXPECT_EQ(metrics("parts"), metrics("whole"));
  train("--steps 20 --seed 1 --out other");
  EXPECT_NE(state_at("other", 20), state_at("whole", 20));
}

TEST_F(Train, ResumingAFinishedRunRestoresItsModel) {
  train("--steps 3 --out run");
  const Path weights = folder / "run/model/unet/diffusion_pytorch_model.safetensors";
  const std::string before = read_file(weights);
  std::filesystem::remove_all(folder / "run/model");
  EXPECT_EQ(ddpm("train --out run --resume").at("step"), 3);
  EXPECT_EQ(read_file(weights), before);
}

TEST_F(Train, AccumulationGivesTheSameStepsUpToRounding) {
  train("--steps 6 --conditional --precision fp32 --out whole");
  for (const std::string feed : {"stream", "no-stream"}) {
    train(fmt::format("--steps 6 --conditional --precision fp32 --accumulate 3 --{0} --out {0}",
                      feed));
    EXPECT_LT(relative_error(losses(feed), losses("whole")), 1e-5);
    EXPECT_LT(relative_error(state_at(feed, 6, "adam_m"), state_at("whole", 6, "adam_m")), 1e-4);
  }
}

TEST_F(Train, FineTuningStartsFromTheModel) {
  train("--steps 60 --out first");
  train("--model first --steps 1 --out second");
  EXPECT_LT(losses("second")[0], losses("first")[0] / 2);
  expect_refusal("train --data data --model first --channels 3 --out third", "maps 1 channels");
}

TEST_F(Train, TheStoredOptionsRepeatTheRunHoweverTheyAreSaved) {
  train("--steps 3 --schedule sigmoid --out run");
  std::string toml = "\xEF\xBB\xBF# a comment\r\n";
  for (const char c : read_file(folder / "run/options.toml"))
    toml += c == '\n' ? "\r\n" : std::string(1, c);
  write_file(folder / "windows.toml", toml);
  ddpm("train --config windows.toml --out again");
  EXPECT_EQ(state_at("again", 3), state_at("run", 3));
  EXPECT_EQ(ddpm("train --config windows.toml --steps 2 --out shorter").at("step"), 2);
  write_file(folder / "typed.toml", "Steps = \"3\"\n\"Grad Clip\" = 1\nSCHEDULE = \" Sigmoid\"\n");
  train("--config typed.toml --out typed");
  EXPECT_EQ(state_at("typed", 3), state_at("run", 3));
  write_file(folder / "misspelt.toml", "stesp = 3\n");
  expect_refusal("train --config misspelt.toml --data data --out x", "stesp");
}

TEST_F(Train, TakesOddSizesAndFewImages) {
  write_file(folder / "wide.npy",
             npy_file("|u1", "(3, 24, 40, 2)", std::string(3 * 24 * 40 * 2, '\x7f')));
  ddpm("train --data wide.npy --batch 4 --steps 2 --preview-every 0 --out wide");
  const Json drawn = ddpm("sample --model wide --steps 2 --count 1 --out x.npy");
  EXPECT_EQ(drawn.at("height"), 24);
  EXPECT_EQ(drawn.at("width"), 40);
  EXPECT_EQ(drawn.at("channels"), 2);
  put_data("one", 1);
  EXPECT_EQ(train("--data one --steps 2 --out single").at("step"), 2);
}

#ifdef DDPM_WITH_VIPS
TEST_F(Train, GreyFilesGiveAGreyModelAndClassNamesStayText) {
  const std::string name = "a \"b\"\\ é\x1b[31m";
  write_file(folder / "photos" / name / "1.png", png_file(8, 8, std::vector(64, 65535), 16));
  write_file(folder / "photos/plain/2.png", png_file(8, 8, std::vector(64, 0)));
  EXPECT_EQ(ddpm("data --data photos --out seen.npy").at("class_names")[0], name);
  EXPECT_EQ(images("seen.npy").front(), 1);
  EXPECT_EQ(shell("\"$DDPM\" data --data photos").out.find('\x1b'), std::string::npos);
  ddpm("train --data photos --conditional --batch 2 --steps 1 --out run");
  EXPECT_EQ(ddpm("sample --model run --steps 1 --out x.png --label '" + name + "'").at("channels"),
            1);
}
#endif

TEST_F(Train, RefusesBeforeWritingAnything) {
  write_file(folder / "bare.npy", npy_file("|u1", "(2, 8, 8)", std::string(128, '\x7f')));
  for (const auto& [flags, cause] : std::vector<std::pair<std::string, std::string>>{
           {"--size 28 --model cifar10", "--size 32"},
           {"--zero-snr --predict eps", "predict v"},
           {"--beta-end 1", "between 0 and 1"},
           {"--loss hybrid --variance small", "learned"},
           {"--batch 10 --accumulate 3", "multiple of 3"},
           {"--model celebahq256 --size 256 --batch 100000", "use --batch"},
           {"--lr nan", "--lr"},
           {"--steps 0", "--steps"},
           {"--steps 1e99", "--steps"},
           {"--model tinny", "not a preset"},
           {"--schedule linar", "scaled_linear"},
           {"--data nowhere", "nowhere"},
           {"--data bare.npy --conditional", "labels"},
           {"--device cuda:99", "--device"},
           {"--no-such-flag", "--no-such-flag"}}) {
    expect_refusal("train --data data --out run " + flags, cause);
    EXPECT_FALSE(std::filesystem::exists(folder / "run")) << flags;
  }
}

TEST_F(Train, SaysWhatItDoesAndLeavesUnused) {
  put_data("few", 20);
  const std::string command = "\"$DDPM\" train --recipe fast --batch 2 --max-minutes 0 --data ";
  EXPECT_THAT(shell(command + "few --out a").err,
              ::testing::AllOf(HasSubstr("training tiny by the fast recipe"),
                               HasSubstr("650 steps at batch 2, rate 0.003, Muon's 0.01"),
                               HasSubstr("2 classes are not used"),
                               HasSubstr("nothing is held out"), HasSubstr("preview 160/160")));
  EXPECT_THAT(read_file(folder / "a/options.toml"), HasSubstr("preview-every = 100\n"));
  EXPECT_THAT(shell("\"$DDPM\" train --data data --model micro.json --steps 1 --out b").err,
              HasSubstr("scoring 1000/1000"));
}

#ifdef DDPM_WITH_VIPS
TEST_F(Train, RefusesLabelsThatAreNoClassesBeforeTheFirstStep) {
  const auto put_labels = [&](size_t length) {
    std::string rows;
    for (int i = 0; i < 40; ++i) {
      write_file(folder / fmt::format("doses/{}.png", i), png_file(8, 8, std::vector(64, i)));
      rows += to_text({{"file_name", fmt::format("{}.png", i)},
                       {"label", fmt::format("1.{:0{}}", i, length)}}) +
              "\n";
    }
    write_file(folder / "doses/metadata.jsonl", rows);
  };
  const std::string flags = " --data doses --conditional --steps 1 --out run";
  put_labels(220'000);
  expect_refusal(kMicroRun + flags + " --single-image-classes", "shorter class names");
  put_labels(3);
  expect_refusal(kMicroRun + flags, "measurements or captions");
  EXPECT_FALSE(std::filesystem::exists(folder / "run"));
  train(flags + " --single-image-classes");
}
#endif

TEST_F(Train, WarnsOfAChainThatDoesNotReachNoise) {
  EXPECT_THAT(shell(fmt::format("\"$DDPM\" {} --timesteps 100 --steps 1 --out run", kMicroRun)).err,
              HasSubstr("0.3636"));
}

using Fp16 = ProgramTest;

// This bound's weights are large, so the first loss scales overflow.
TEST_F(Fp16, StepsThatTheScaleSkipsAreNoDivergenceAndTheScaleSurvivesAResume) {
  const std::string flags = "--precision fp16 --loss vlb --predict mean --out ";
  train(flags + "whole --steps 30");
  const std::vector<Json> log = metrics("whole");
  EXPECT_TRUE(log[0].value("skipped", false));
  EXPECT_FALSE(log.back().value("skipped", false));
  EXPECT_LT(log.back().value("loss_scale", 1.0), log[0].at("loss_scale"));
  train(flags + "parts --steps 1");
  ddpm("train --resume --out parts --steps 30");
  EXPECT_TRUE(state_at("parts", 30) == state_at("whole", 30));
  EXPECT_EQ(metrics("parts"), log);
}

using CpuPrecision = ProgramTest;

TEST_F(CpuPrecision, ANewRunTakesTheFasterOneAndKeepsIt) {
  const std::string faster = cpu::has_fast_bf16() ? "bf16" : "fp32";
  train("--device cpu --steps 8 --out asked --precision " + faster);
  train("--device cpu --steps 3 --out usual");
  ddpm("train --resume --out usual --steps 8");
  EXPECT_TRUE(state_at("usual", 8) == state_at("asked", 8));
  for (const char* command : {"sample --steps 2 --out a.png", "eval --data data --count 4"}) {
    EXPECT_THAT(shell(fmt::format("$DDPM {} --model usual --device cpu", command)).err,
                ::testing::AllOf(HasSubstr("), fp32"), ::testing::Not(HasSubstr("bf16"))));
  }
}

TEST_F(CpuPrecision, ALongSamplingNamesTheFasterFlag) {
  train("--device cpu --steps 1 --out run");
  // It is stopped once it has written its first picture.
  const auto said = [&](const std::string& flags) {
    return shell(
               "rm -rf many; $DDPM sample --model run --device cpu --threads 1 --count 9000000 "
               "--batch 4 --steps 20 --out many/ " +
               flags +
               " & while kill -0 $! && ! find many* -name '*.png' 2> /dev/null | grep -q .; do "
               "sleep 0.05; done; kill $!; wait")
        .err;
  };
  EXPECT_EQ(said("").find("--precision bf16") != std::string::npos, cpu::has_fast_bf16());
  EXPECT_THAT(said("--precision fp32"), ::testing::Not(HasSubstr("bf16")));
}

TEST_F(Fp16, FollowsFp32) {
  train("--steps 60 --precision fp32 --out single");
  train("--steps 60 --precision fp16 --out half");
  EXPECT_LT(relative_error(losses("half"), losses("single")), 2e-3);
}

}  // namespace
}  // namespace ddpm::test
