// Starting from a trained model, with other labels or none before.
#include <numeric>

#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;

class FineTune : public ProgramTest {
 protected:
  using Row = std::vector<float>;

  // One step at no rate to speak of, so that the weights are those that it started from.
  std::string tune(const std::string& flags) const {
    const Finished run =
        shell(fmt::format("\"$DDPM\" {} --steps 1 --lr 1e-30 {}", kMicroRun, flags));
    if (run.status != 0) throw std::runtime_error(flags + "\n" + run.err);
    return run.err;
  }

  std::vector<Row> label_rows(const std::string& run) const {
    const SafetensorsFile file(folder / run / "model/unet/diffusion_pytorch_model.safetensors");
    const Row table = file.floats("class_embedding.weight");
    const int64_t width = file.shapes().at("class_embedding.weight")[1];
    std::vector<Row> rows;
    for (auto row = table.begin(); row != table.end(); row += width)
      rows.emplace_back(row, row + width);
    return rows;
  }

  std::vector<float> drawn(const std::string& model) const {
    ddpm("sample --sampler ddim --steps 10 --precision fp32 --out x.npy --model " + model);
    return images("x.npy");
  }

  void put_classes(const std::string& name, uint32_t classes) const {
    std::string labels;
    for (uint32_t i = 0; i < 12; ++i) labels += static_cast<char>(i % classes);
    put_data(name, 12);
    write_file(folder / name / "train-labels-idx1-ubyte", idx_file({12}, labels));
  }
};

// At the default rate, and for as few steps as leave rows that start alike without effect.
TEST_F(FineTune, AddedLabelsLeaveTheModelAsItWasAndSoonTakeEffect) {
  train("--predict v --steps 200 --out plain");
  EXPECT_THAT(tune("--model plain --conditional --out start"), HasSubstr(R"(new are ["0","1"])"));
  EXPECT_LT(relative_error(drawn("start"), drawn("plain")), 1e-4);

  train("--model plain --conditional --steps 300 --lr 1e-4 --out tuned");
  const std::vector<float> samples = drawn("tuned --each-label --guidance 3 --count 100");
  int right = 0;
  for (int i = 0; i < 100; ++i) {
    const double sum = std::accumulate(&samples[64 * i], &samples[64 * i] + 64, 0.0);
    right += (sum > 0) == (i % 2 == 1) ? 1 : 0;
  }
  EXPECT_GE(right, 90);
}

TEST_F(FineTune, DataWithoutLabelsStartsFromTheRowForNone) {
  train("--conditional --predict v --steps 5 --out labelled");
  fs::remove(folder / "data/train-labels-idx1-ubyte");
  tune("--model labelled --out plain");
  EXPECT_TRUE(read_json(folder / "plain/model/unet/config.json")
                  .value("num_class_embeds", Json())
                  .is_null());
  EXPECT_LT(relative_error(drawn("plain"), drawn("labelled")), 1e-4);
}

TEST_F(FineTune, RowsFollowTheirNames) {
  train("--conditional --steps 3 --out first");
  write_file(folder / "first/model/ddpm.json", R"({"class_names": ["2", "0"]})");
  put_classes("three", 3);
  EXPECT_THAT(tune("--model first --data three --out second"), HasSubstr(R"(new are ["1"])"));
  const std::vector<Row> old = label_rows("first");
  EXPECT_THAT(label_rows("second"),
              ::testing::ElementsAre(old[1], ::testing::Ne(old[2]), old[0], old[2]));
}

TEST_F(FineTune, GoesOnWithTheRunsRecipeAndOptimiser) {
  train("--steps 1 --optimizer muon --out muon");
  train("--steps 1 --recipe fast --out fast");
  int number = 0;
  for (const auto& [flags, expected] : {std::pair{"muon/model", "paper recipe.*Muon's"},
                                        {"fast", "fast recipe.*Muon's"},
                                        {"fast --recipe paper", "paper recipe.*1e-30\n"}}) {
    EXPECT_THAT(tune(fmt::format("--model {} --out {}", flags, ++number)),
                ::testing::ContainsRegex(expected));
  }
}

TEST_F(FineTune, TheDataSaysWhetherTheLastRowIsAClass) {
  train("--conditional --steps 3 --timesteps 10 --out first");
  fs::remove(folder / "first/model/ddpm.json");
  const std::vector<Row> old = label_rows("first");
  tune("--model first --out same");
  EXPECT_EQ(label_rows("same"), old);

  put_classes("three", 3);
  EXPECT_THAT(tune("--model first --data three --out all"), HasSubstr("treated as classes"));
  const std::vector<Row> rows = label_rows("all");
  ASSERT_EQ(rows.size(), 4U);
  EXPECT_EQ(std::vector(rows.begin(), rows.end() - 1), old);
  EXPECT_NEAR(rows[3][0], (old[0][0] + old[1][0] + old[2][0]) / 3, 1e-6);
  EXPECT_EQ(read_json(folder / "all/model/ddpm.json").at("class_names").size(), 3U);
  EXPECT_THAT(shell("\"$DDPM\" eval --model first --data three").err,
              ::testing::Not(HasSubstr("without labels")));

  const std::string draw = "sample --model first --steps 1 --each-label --count 3 --out x.npz";
  EXPECT_THAT(shell("\"$DDPM\" " + draw).err, HasSubstr("--every-row-a-class"));
  ddpm(draw + " --every-row-a-class");
  EXPECT_EQ(ddpm("data --data x.npz").at("classes"), 3);
  expect_refusal(draw + " --every-row-a-class --guidance 2", "cannot be guided");
}

TEST_F(FineTune, SaysWhichDefaultsItTakesAndWhenAPresetHidesAFolder) {
  train("--steps 1 --out tiny");
  const std::string command =
      "\"$DDPM\" train --data data --steps 1 --batch 2 --preview-every 0 --eval-every 0 ";
  EXPECT_THAT(shell(command + "--model ./tiny --out a").err,
              HasSubstr("with the defaults --lr 0.0001 --warmup 100"));
  EXPECT_THAT(shell(command + "--model tiny --out b").err, HasSubstr("./tiny means the folder"));
}

}  // namespace
}  // namespace ddpm::test
