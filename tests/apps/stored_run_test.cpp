// A run's options and checkpoints, as people copy, edit and move them.
#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;
using StoredRun = ProgramTest;

TEST_F(StoredRun, AnotherRunsCheckpointIsRefusedByItsDifference) {
  train("--steps 2 --out run");
  put_data("other", 120, 1);
  for (const auto& [flags, difference] :
       {std::pair("--seed 1", "its seed is 1, and the run's 0"),
        std::pair("--lr 0.002", "lr 0.002"), std::pair("--data other", "its origin is")}) {
    fs::remove_all(folder / "foreign");
    train(fmt::format("--steps 4 --out foreign {}", flags));
    fs::copy(checkpoint("foreign", 4), checkpoint("run", 4), fs::copy_options::overwrite_existing);
    expect_refusal("train --out run --resume --steps 6", difference);
  }
  fs::remove(checkpoint("run", 4));
  ddpm("train --out run --resume --steps 3 --lr 0.002");
  fs::remove(checkpoint("run", 3));
  EXPECT_EQ(ddpm("train --out run --resume").at("step"), 3);
}

TEST_F(StoredRun, OneMessageNamesEveryForbiddenChange) {
  train("--steps 1 --out run");
  expect_refusal("train --out run --resume --no-flip --seed 3 --predict v",
                 "--flip, --predict, --seed unchanged");
}

TEST_F(StoredRun, LinesOfItsLogThatAreNoStepsAreKept) {
  train("--steps 4 --save-every 2 --out run");
  const std::string log = read_file(folder / "run/metrics.jsonl");
  const size_t second = log.find('\n') + 1;
  const std::string edited = log.substr(0, second) + "\n# mine\r\n[1]\n" + log.substr(second);
  write_file(folder / "run/metrics.jsonl", edited + "{\"note\": 1}\n{\"step\":5,\"lo");
  fs::remove(checkpoint("run", 4));
  ddpm("train --out run --resume");
  const size_t third = edited.find("{\"step\":3");
  EXPECT_EQ(read_file(folder / "run/metrics.jsonl"),
            edited.substr(0, third) + "{\"note\": 1}\n" + edited.substr(third));
}

TEST_F(StoredRun, AnotherBatchGoesOnWithTheNextImages) {
  train("--steps 2 --no-stream --out run");
  ddpm("train --out run --resume --steps 5 --batch 5 --save-every 1");
  const Json header =
      Json::parse(SafetensorsFile(checkpoint("run", 5)).metadata().at("ddpm_checkpoint"));
  EXPECT_EQ(header.at("data").at("position"), 2 * 12 + 3 * 5);
  const std::vector<float> whole = state_at("run", 5);
  fs::remove(checkpoint("run", 5));
  ddpm("train --out run --resume --stream");
  EXPECT_EQ(state_at("run", 5), whole);
}

TEST_F(StoredRun, ExtendingADecayedRunKeepsItsModelAndSaysTheRate) {
  train("--steps 4 --warmup 0 --lr 0.01 --lr-decay linear --decay-share 0.5 --keep 1 --out run");
  const std::vector<float> finished = state_at("run", 4);
  EXPECT_THAT(shell("\"$DDPM\" train --out run --resume --steps 10 --save-every 1").err,
              HasSubstr("rate to 0.01; the model of step 4 is kept"));
  ddpm("train --out run --resume --steps 12");
  EXPECT_THAT(names_under(folder / "run/checkpoints"),
              ::testing::ElementsAre(HasSubstr("04"), HasSubstr("10"), HasSubstr("12")));
  EXPECT_EQ(state_at("run", 4), finished);
}

TEST_F(StoredRun, TheUsersOwnOptionsInTheFolderAreKept) {
  const std::string mine =
      "# mine\ndata = \"data\"\nmodel = \"micro.json\"\nsteps = 2\neval-every = 0\n";
  for (const std::string name : {"a/options.toml", "b/any.toml"}) {
    write_file(folder / name, mine);
    const std::string command = fmt::format("train --config {} --out {} --batch 4", name, name[0]);
    ddpm(command);
    expect_refusal(command, "already contains a run");
    EXPECT_EQ(ddpm(command + " --resume --steps 3").at("step"), 3);
    EXPECT_EQ(ddpm(fmt::format("train --out {} --resume", name[0])).at("step"), 3);
    EXPECT_EQ(read_file(folder / name), mine);
  }
}

TEST_F(StoredRun, AFlagWinsOverWhatTheFileHoldsForTheChoiceThatItReplaces) {
  train("--steps 1 --conditional --out run");
  train("--steps 1 --schedule cosine --loss hybrid --out other");
  int number = 0;
  for (const char* flags :
       {"run/options.toml --schedule cosine", "run/options.toml --no-conditional",
        "run/options.toml --loss hybrid", "run/options.toml --variance learned",
        "other/options.toml --beta-end 0.03", "other/options.toml --variance large",
        "other/options.toml --loss simple"}) {
    ddpm(fmt::format("train --config {} --out {}", flags, ++number));
  }
  train("--steps 1 --conditional --schedule cosine --out direct");
  EXPECT_EQ(state_at("1", 1), state_at("direct", 1));
}

TEST_F(StoredRun, TheFileComesAfterTheRecipeThatAFlagNames) {
  write_file(folder / "fast.toml", "recipe = \"fast\"\nsteps = 3\nweight-decay = 0.5\n");
  train("--config fast.toml --recipe paper --out layered");
  train("--steps 3 --weight-decay 0.5 --out direct");
  EXPECT_EQ(state_at("layered", 3), state_at("direct", 3));
}

TEST_F(StoredRun, AResumeKeepsTheOptionsLastGivenAndWithNothingToTrainChangesNoRecord) {
  train("--steps 2 --warmup 0 --out run");
  ddpm("train --out run --resume --steps 4 --lr 1e-5 --batch 3");
  const std::vector<float> whole = state_at("run", 4);
  fs::remove(checkpoint("run", 4));  // as a kill before the save leaves it
  ddpm("train --out run --resume");
  EXPECT_EQ(state_at("run", 4), whole);
  EXPECT_EQ(metrics("run").back().at("lr"), 1e-5);

  const std::string list = "find run -type f | sort | xargs cksum";
  const std::string before = shell(list).out;
  ddpm("train --out run --resume --lr 0.5 --keep 1 --eval-every 1");
  EXPECT_EQ(shell(list).out, before);
}

TEST_F(StoredRun, OneThatStartsAfreshDoesSoWithItsBestModelToo) {
  const std::string flags =
      fmt::format("--steps 1 --fd-every 1 --fd-count 6 --features '{}' --resume --out ",
                  golden_path("dinov2").string());
  train(flags + "run");
  write_file(folder / "run/best/score.json", R"({"version": 2, "fd": 0})");
  for (const char* part : {"checkpoints", "model"}) fs::remove_all(folder / "run" / part);
  put_data("other", 120, 1);
  train(flags + "run --data other");
  train(flags + "new --data other");
  EXPECT_EQ(shell("diff -r run/best new/best && ls run/earlier-best/score.json").status, 0);
}

TEST_F(StoredRun, ResumesAfterItHasMovedWithItsData) {
  train("--steps 4 --out unbroken");
  const std::string command = fmt::format("\"$DDPM\" {} --out run --resume --steps", kMicroRun);
  const Finished run = shell(fmt::format(
      "odd=$(printf 'caf\\351'); mkdir $odd; cp -r data micro.json $odd; (cd $odd; {0} 1) && "
      "\"$DDPM\" train --out $odd/run --resume --steps 2 && mv $odd moved && "
      "\"$DDPM\" train --out moved/run --resume --steps 3 && mv moved again && cd again && {0} 4",
      command));
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(state_at("again/run", 4), state_at("unbroken", 4));
}

#ifdef DDPM_WITH_VIPS
TEST_F(StoredRun, ItsOwnPreviewsAreNotData) {
  for (int i = 0; i < 3; ++i)
    write_file(folder / fmt::format("in/{}.jpg", i), jpeg_file(1, {60 * i}));
  train("--data in --out in/run --steps 1 --preview-every 1");
  fs::rename(folder / "in", folder / "renamed");
  EXPECT_EQ(ddpm("train --out renamed/run --resume --steps 2").at("step"), 2);
}

// The first release stored this run, and took the data's `training` and `testing` for its classes.
// It is never made again.
TEST_F(StoredRun, OneOfTheFirstReleaseKeepsItsSplitsAndClasses) {
  const Path stored = golden_path("checkpoint-v1-folders");
  fs::copy(stored, folder / "v1", fs::copy_options::recursive);
  EXPECT_EQ(ddpm("data --data v1/photos").at("class_names")[0], "a");
  for (const int steps : {4, 6})
    ddpm(fmt::format("train --out v1/run --resume --steps {} --precision fp32", steps));
  std::vector<float> resumed;
  for (const Json& entry : metrics("v1/run")) resumed.push_back(entry.at("loss"));
  EXPECT_LT(
      relative_error(resumed,
                     read_json(stored / "expected.json").at("losses").get<std::vector<float>>()),
      1e-4);
  ddpm("sample --model v1/run --label testing --steps 1 --out x.png");
}
#endif

}  // namespace
}  // namespace ddpm::test
