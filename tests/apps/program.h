// Running the ddpm program as a user would, in a folder of the test's own.
#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "engine/io/images.h"
#include "engine/io/json.h"
#include "engine/io/safetensors.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"
#include "tests/support/formats.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {

using ::testing::HasSubstr;

struct Finished {
  int status;  // 128 + the signal's number, if one ended it
  std::string out, err;
};

// The folder starts with micro.json, a network that takes milliseconds, and data/, 120 grey images
// of 8×8 in IDX form: class 0 is dark, and class 1 bright.
class ProgramTest : public ::testing::Test {
 protected:
  static constexpr const char* kMicroRun =
      "train --data data --model micro.json --batch 12 --lr 3e-3 --warmup 10 --dropout 0.1 --flip "
      "--preview-every 0 --eval-every 0";

  ProgramTest() {
    write_file(folder / "micro.json", R"({
      "sample_size": 8, "in_channels": 1, "out_channels": 1, "block_out_channels": [8, 16],
      "layers_per_block": 1, "norm_num_groups": 4, "down_block_types": ["DownBlock2D", "DownBlock2D"],
      "up_block_types": ["UpBlock2D", "UpBlock2D"]})");
    put_data("data", 120);
  }

  void put_data(const std::string& name, uint32_t count, unsigned seed = 0) const {
    std::mt19937 generator(seed);
    std::string pixels, labels;
    for (uint32_t i = 0; i < count; ++i) {
      labels += static_cast<char>(i % 2);
      for (int p = 0; p < 64; ++p) pixels += static_cast<char>(40 + i % 2 * 160 + generator() % 16);
    }
    write_file(folder / name / "train-images-idx3-ubyte", idx_file({count, 8, 8}, pixels));
    write_file(folder / name / "train-labels-idx1-ubyte", idx_file({count}, labels));
  }

  // In `script`, $DDPM is the program.
  Finished shell(const std::string& script) const {
    const std::string command = fmt::format(
        "cd '{}' && export DDPM='{}' DDPM_CACHE_DIR=\"$PWD/cache\" && ({}) < /dev/null > stdout 2> "
        "stderr",
        folder.path().string(), located(DDPM_PROGRAM), script);
    const int status = std::system(command.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
            read_file(folder / "stdout"), read_file(folder / "stderr")};
  }

  // Runs the program with --json, and throws if it fails.
  Json ddpm(const std::string& arguments, const std::string& launcher = "") const {
    const Finished run = shell(launcher + " \"$DDPM\" " + arguments + " --json");
    if (run.status != 0) throw std::runtime_error("ddpm " + arguments + "\n" + run.err);
    return parse_json(run.out, "stdout");
  }

  // `flags` win over the micro run's own.
  Json train(const std::string& flags, const std::string& launcher = "") const {
    return ddpm(kMicroRun + (" " + flags), launcher);
  }

  void expect_refusal(const std::string& arguments, const std::string& cause) const {
    const Finished run = shell("\"$DDPM\" " + arguments);
    EXPECT_TRUE(run.status >= 1 && run.status <= 125) << arguments << ": status " << run.status;
    EXPECT_EQ(run.out, "") << arguments;
    EXPECT_THAT(run.err.substr(std::min(run.err.find("ddpm: "), run.err.size())), HasSubstr(cause))
        << arguments;
  }

  Path checkpoint(const std::string& run, int step) const {
    return folder / run / fmt::format("checkpoints/step-{:08}.safetensors", step);
  }

  // The weights, their average and Adam's moments, end to end.
  std::vector<float> state_at(const std::string& run, int step,
                              const std::string& prefix = "") const {
    const SafetensorsFile file(checkpoint(run, step));
    std::vector<float> all;
    for (const auto& [name, shape] : file.shapes()) {
      if (!name.starts_with(prefix)) continue;
      const std::vector<float> values = file.floats(name);
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

  std::vector<Json> metrics(const std::string& run) const {
    std::istringstream lines(read_file(folder / run / "metrics.jsonl"));
    std::vector<Json> entries;
    for (std::string line; std::getline(lines, line);) entries.push_back(Json::parse(line));
    return entries;
  }

  std::vector<float> losses(const std::string& run) const {
    std::vector<float> all;
    for (const Json& entry : metrics(run)) {
      all.push_back(entry.at("loss"));
      EXPECT_EQ(entry.at("step"), all.size());
    }
    return all;
  }

  std::vector<float> images(const std::string& name) const {
    return read_npy_images(folder / name).values;
  }

  const TempFolder folder;
};

}  // namespace ddpm::test
