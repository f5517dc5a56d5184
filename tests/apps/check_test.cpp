// ddpm check: its report, its status and its refusals.
#include <set>

#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

using Check = ProgramTest;

TEST_F(Check, HoldsInEachPrecisionThatTheDeviceHas) {
  const Json result = ddpm("check --model micro.json --batch 2");
  EXPECT_EQ(result.at("ok"), true);
  std::set<std::string> precisions, wanted = {"fp32", "fp16"};
  for (const Json& row : result.at("checks")) {
    EXPECT_LE(row.at("error").get<double>(), row.at("limit").get<double>()) << row;
    precisions.insert(row.at("precision").get<std::string>());
  }
  const auto device = open_device();
  if (has_bf16(*device)) wanted.insert("bf16");
  if (has_bf16(*device) && device->is_cuda()) wanted.insert("tf32");
  EXPECT_EQ(precisions, wanted);
  EXPECT_EQ(result.at("device"), device->name());
  for (const char* fact : {"card", "driver", "runtime", "cuDNN", "cuBLASLt"}) {
    EXPECT_EQ(result.contains(fact), device->is_cuda()) << fact;
  }
}

// This model's middle block multiplies by a million, which fp16 cannot hold.
TEST_F(Check, ADisagreementIsNamedAndFailsTheCommand) {
  write_file(folder / "huge.json", R"({
    "sample_size": 2, "in_channels": 1, "out_channels": 1, "block_out_channels": [8],
    "layers_per_block": 1, "norm_num_groups": 4, "mid_block_scale_factor": 1e-6,
    "down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]})");
  const Finished run = shell("\"$DDPM\" check --model huge.json --batch 2 --precision fp16");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, ::testing::ContainsRegex("combine +packed[^\n]+FAILED f16"));
  EXPECT_THAT(run.out, ::testing::ContainsRegex("noise_add +plain[^\n]+ok"));
  EXPECT_THAT(run.out, HasSubstr("checks FAILED"));
}

TEST_F(Check, RefusesWhatItCannotCheck) {
  expect_refusal("check --model tinny", "not a preset");
  expect_refusal("check --batch 0", "--batch");
  expect_refusal("check --model celebahq256 --batch 100000", "use --batch");
  expect_refusal("check --device cuda:99", "--device");
}

}  // namespace
}  // namespace ddpm::test
