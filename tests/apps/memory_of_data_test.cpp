// What a model remembers of its data: how it was read, and which images it was trained on.
#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Not;

class MemoryOfData : public ProgramTest {
 protected:
  // Random images of 8×8, each of which depends on its number alone.
  static std::vector<int> pixels(int number, int levels = 256) {
    std::mt19937 generator(number);
    std::vector<int> values(64);
    for (int& value : values) value = static_cast<int>(generator() % levels);
    return values;
  }

  static std::vector<int> numbers(int first, int end) {
    std::vector<int> all;
    for (int number = first; number < end; ++number) all.push_back(number);
    return all;
  }

  // As bytes, or as floats from `low` to 1.
  void put_array(const std::string& name, const std::vector<int>& images,
                 std::optional<float> low = {}) const {
    std::string bytes;
    for (const int number : images) {
      for (const int value : pixels(number))
        bytes += low ? little(std::lerp(*low, 1.0F, value / 255.0F)) : little<uint8_t>(value);
    }
    write_file(folder / name,
               npy_file(low ? "<f4" : "|u1", fmt::format("({}, 8, 8)", images.size()), bytes));
  }

  Finished run(const std::string& arguments) const { return shell("\"$DDPM\" " + arguments); }

  // The number of images scored, and of those that the model was trained on.
  std::pair<int, Json> scored(const std::string& flags) const {
    const Json score = ddpm("eval " + flags);
    return {score.at("count"), score.at("trained_on")};
  }

  static std::pair<int, Json> counts(int all, const Json& trained_on) { return {all, trained_on}; }

  const std::string quick = "--steps 1 --timesteps 10 --schedule cosine ";
};

TEST_F(MemoryOfData, HeldOutImagesAreKnownByTheirContent) {
  put_array("set.npy", numbers(0, 200));
  train(quick + "--data set.npy --out run");
  EXPECT_THAT(run("eval --model run --data set.npy").out,
              HasSubstr("10 images (the held-out part)"));
  fs::rename(folder / "run/model", folder / "moved");

  std::vector<int> changed = numbers(0, 200);
  std::reverse(changed.begin(), changed.end());
  changed.insert(changed.begin(), {500, 0, 0});
  put_array("set.npy", changed);
  put_array("floats.npy", changed, -1);
  for (const char* flags : {"moved --data set.npy", "moved --data set.npy --split test",
                            "moved --data floats.npy", "moved --data set.npy --size 4",
                            "run/checkpoints/step-00000001.safetensors --data set.npy"})
    EXPECT_EQ(scored(fmt::format("--model {}", flags)), counts(11, 0)) << flags;
  EXPECT_EQ(scored("--model moved --data set.npy --split train"), counts(192, 192));
  EXPECT_EQ(scored("--model moved --data set.npy --split all"), counts(203, 192));

  put_array("other.npy", numbers(1000, 1120));
  EXPECT_EQ(scored("--model moved --data other.npy"), counts(120, 0));
  EXPECT_EQ(scored("--model moved --data other.npy --split test"), counts(120, 0));
  EXPECT_THAT(run("eval --model moved --data other.npy").out, HasSubstr("none of it trained on"));
  put_array("seen.npy", {0, 1});
  EXPECT_EQ(scored("--model moved --data seen.npy"), counts(2, 2));
  expect_refusal("eval --model moved --data seen.npy --split test", "trained on all 2");

  write_file(folder / "moved/trained_images.safetensors", "damaged");
  EXPECT_EQ(scored("--model moved --data set.npy"), counts(203, nullptr));
}

TEST_F(MemoryOfData, FineTuningHoldsOutOnlyWhatNoModelBeforeWasTrainedOn) {
  put_array("first.npy", numbers(1, 201));
  put_array("second.npy", numbers(0, 204));
  train(quick + "--data first.npy --out first");
  const std::string tune = "--data second.npy --model first --size 4 --eval-every 9 ";
  train(tune + "--steps 2 --out whole");
  train(tune + "--steps 1 --out parts");
  EXPECT_THAT(run("train --out parts --resume --steps 2").err, HasSubstr("held-out loss"));
  EXPECT_EQ(state_at("parts", 2), state_at("whole", 2));
  EXPECT_EQ(metrics("parts").back(), metrics("whole").back());
  EXPECT_EQ(scored("--model whole --data second.npy"), counts(10, 0));
  put_array("second.npy", numbers(0, 205));
  expect_refusal("train --out parts --resume --steps 3", "not the data");

  put_array("third.npy", numbers(1000, 1005));
  train("--data third.npy --model first --size 16 --steps 1 --out third");
  EXPECT_EQ(scored("--model third --data first.npy"), counts(10, 0));
}

TEST_F(MemoryOfData, ACopyOfATrainingImageIsNotHeldOut) {
  std::vector<int> images = numbers(0, 100);
  images[0] = images[10];  // the first that is held out
  put_array("set.npy", images);
  EXPECT_THAT(run(kMicroRun + (" " + quick) + "--data set.npy --out run").err,
              HasSubstr("1 of the 5 test images are also training images"));
  EXPECT_EQ(scored("--model run --data set.npy"), counts(4, 0));
}

TEST_F(MemoryOfData, AModelThatCannotKnowNeverSaysHeldOut) {
  train(quick + "--out run");
  fs::copy(folder / "run/model", folder / "resaved", fs::copy_options::recursive);
  const Path weights = folder / "resaved/unet/diffusion_pytorch_model.safetensors";
  const SafetensorsFile file(weights);
  std::vector<NamedFloats> tensors;
  for (const auto& [name, shape] : file.shapes())
    tensors.push_back({name, shape, file.floats(name)});
  write_safetensors(weights, tensors, {{"format", "pt"}});  // as diffusers does
  fs::copy(folder / "run/model", folder / "foreign", fs::copy_options::recursive);
  fs::remove(folder / "foreign/ddpm.json");
  const std::string tune =
      kMicroRun + std::string(" --model foreign --steps 1 --eval-every 1 --out tuned");
  for (const std::string& arguments : {tune, std::string("eval --data data --model tuned"),
                                       std::string("eval --data data --model foreign --split test"),
                                       std::string("eval --data data --model resaved")}) {
    const Finished done = run(arguments);
    EXPECT_THAT(done.out + done.err, ::testing::AllOf(HasSubstr("test"), Not(HasSubstr("held"))))
        << arguments;
  }
  EXPECT_EQ(scored("--model tuned --data data"), counts(6, nullptr));
}

TEST_F(MemoryOfData, ARangeThatWasToldFromTheValuesHoldsForBrighterData) {
  put_array("set.npy", numbers(0, 100), -1);
  put_array("bright.npy", numbers(100, 120), 0);
  train(quick + "--data set.npy --out run");
  EXPECT_EQ(shell("ls cache/data/*.images | wc -l").out, "1\n");
  const std::string eval = "eval --model run --data bright.npy";
  EXPECT_EQ(ddpm(eval), ddpm(eval + " --data-range=-1,1"));
  EXPECT_NE(ddpm(eval), ddpm(eval + " --data-range 0,1"));
}

#ifdef DDPM_WITH_VIPS
TEST_F(MemoryOfData, TheRangeAndLabelColumnHoldWhereTheySuitTheData) {
  std::string rows;
  for (int i = 0; i < 4; ++i) {
    write_file(folder / fmt::format("scans/{}.png", i), png_file(8, 8, pixels(i, 4096), 16));
    write_file(folder / fmt::format("pictures/{}.png", i), png_file(8, 8, pixels(i)));
    rows += to_text({{"file_name", fmt::format("{}.png", i)},
                     {"label", "x"},
                     {"site", i % 2 == 0 ? "a" : "b"}}) +
            "\n";
  }
  write_file(folder / "scans/metadata.jsonl", rows);
  const std::string reading = " --data-range 0,4095 --label-column site";
  train(quick + "--data scans --conditional --out run" + reading);
  fs::rename(folder / "run/model", folder / "model");
  const std::string eval = "eval --model model --data ";
  EXPECT_EQ(ddpm(eval + "scans"), ddpm(eval + "scans" + reading));
  EXPECT_EQ(ddpm(eval + "pictures"), ddpm(eval + "pictures --data-range 0,255"));
  train("--steps 1 --model model --data scans --out plain");
  train("--steps 1 --model model --data scans --out told" + reading);
  EXPECT_EQ(state_at("plain", 1), state_at("told", 1));

  write_file(folder / "keep.png", png_file(8, 8, std::vector(64, 0)));
  for (const auto& [data, levels] : {std::pair{"scans", 4096}, {"pictures", 256}}) {
    ddpm(fmt::format("sample --model model --image {}/0.png --mask keep.png --count 1 --out x.npy",
                     data));
    std::vector<float> expected;
    for (const int value : pixels(0, levels)) expected.push_back(2.0F * value / (levels - 1) - 1);
    EXPECT_LT(relative_error(images("x.npy"), expected), 1e-6) << data;
  }
}

#ifdef DDPM_WITH_CSV
// The second release stored this run, and took the labels 01 and 02 for 1 and 2. It is never made
// again.
TEST_F(MemoryOfData, ARunOfTheSecondReleaseKnowsItsDataAndResumes) {
  const Path stored = golden_path("checkpoint-v1-rules-2");
  fs::copy(stored, folder / "old", fs::copy_options::recursive);
  EXPECT_EQ(scored("--model old/run --data old/scans.zip"), counts(5, 0));
  EXPECT_EQ(scored("--model old/run --data data"), counts(120, nullptr));
  fs::copy(folder / "old/run/model", folder / "alone", fs::copy_options::recursive);
  EXPECT_EQ(scored("--model alone --data old/scans.zip"), counts(100, nullptr));

  const Json expected = read_json(stored / "expected.json");
  const Json resumed = ddpm("train --out old/run --resume --data old/scans.zip --steps 6");
  EXPECT_LT(relative_error(losses("old/run"), expected.at("losses").get<std::vector<float>>()),
            1e-4);
  EXPECT_NEAR(resumed.at("held_out_loss"), expected.at("held_out_loss"), 1e-4);
  fs::rename(folder / "old/run/model", folder / "upgraded");
  EXPECT_EQ(read_json(folder / "upgraded/ddpm.json").at("class_names"), Json({"1", "2", "10"}));
  EXPECT_EQ(scored("--model upgraded --data old/scans.zip"), counts(5, 0));
}
#endif
#endif

}  // namespace
}  // namespace ddpm::test
