// The check of a device: that it covers every kernel, holds on a sound device, and can fail.
#include "models/checks/check.h"

#include <gmock/gmock.h>

#include <regex>
#include <set>

#include "engine/io/text.h"
#include "engine/storage.h"
#include "kernels/tuning/observer.h"
#include "models/checks/check_steps.h"
#include "models/diffusion/edge_programs.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// From the headers, so that a new kernel fails this file's test until the check launches it.
std::set<std::string> declared_kernels() {
  const std::regex declaration(R"(extern const Kernel<[^;]+>\s+([\w, ]+);)");
  std::set<std::string> names;
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(DDPM_SOURCE_DIR "/kernels")) {
    if (file.path().extension() != ".h") continue;
    const std::string text = read_file(file.path());
    for (std::sregex_iterator match(text.begin(), text.end(), declaration), end; match != end;
         ++match) {
      for (const std::string& name : split_at_commas((*match)[1].str())) names.insert(name);
    }
  }
  return names;
}

// Lets `after` follow each launch of this name, for as long as it lives.
class Saboteur {
 public:
  Saboteur(const std::string& name, const std::function<void(const LaunchOperand&)>& after)
      : outer_(set_launch_observer(
            [=, this](const std::string& kernel, const auto& operands, const auto& start) {
              LaunchCounters counters;
              if (outer_) {
                counters = outer_(kernel, operands, start);
              } else {
                start();
              }
              if (kernel == name)
                after(*std::ranges::find(operands, true, &LaunchOperand::is_written));
              return counters;
            })) {}
  ~Saboteur() { set_launch_observer(outer_); }

 private:
  LaunchObserver outer_;
};

class DeviceCheck : public WithDevice {
 protected:
  // Groups of one channel, whose sums of dx cancel to nothing.
  DeviceCheck() {
    write_file(config, R"({
      "sample_size": 8, "in_channels": 1, "out_channels": 1, "block_out_channels": [8, 16],
      "layers_per_block": 1, "norm_num_groups": 8, "down_block_types": ["DownBlock2D", "DownBlock2D"],
      "up_block_types": ["UpBlock2D", "UpBlock2D"]})");
  }

  CheckResult check(Precision precision) const {
    device->precision = precision;
    return check_current_device({.model = config, .batch = 2, .every_precision = false},
                                {*single_process()});
  }

  static std::set<std::string> failed(const std::vector<Agreement>& table) {
    std::set<std::string> rows;
    for (const Agreement& row : table) {
      if (!row.passes())
        rows.insert(row.name + " " + row.variant + (row.note.empty() ? "" : ": " + row.note));
    }
    return rows;
  }

  const TempFolder folder;
  const Path config = folder / "micro.json";
};

TEST_P(DeviceCheck, HoldsInFp32) {
  const CheckResult result = check(Precision::fp32);
  EXPECT_THAT(failed(result.tables.at(0).second), ::testing::IsEmpty());
  EXPECT_GT(result.tables[0].second.size(), 40U);
}

TEST_P(DeviceCheck, HoldsInTf32AndBf16) {
  if (!has_bf16(*device)) GTEST_SKIP() << "this card has neither";
  EXPECT_THAT(failed(check(Precision::tf32).tables.at(0).second), ::testing::IsEmpty());
  EXPECT_THAT(failed(check(Precision::bf16).tables.at(0).second), ::testing::IsEmpty());
}

TEST_P(DeviceCheck, HoldsInFp16) {
  EXPECT_THAT(failed(check(Precision::fp16).tables.at(0).second), ::testing::IsEmpty());
}

TEST_P(DeviceCheck, WholeStepsFailWhenALaunchIsSpoilt) {
  const CheckedSteps steps = {find_model(config, Job()), 2};
  const CheckedSteps::Results reference = [&] {
    const DeviceScope scope(open_reference(Precision::fp32, 1));
    return steps.replayed();
  }();
  steps.replayed();  // so that no trial is spoilt
  const auto failed_when_spoiling = [&](const std::string& name, int times) {
    const Saboteur saboteur(name, [&](const LaunchOperand& result) {
      if (times-- > 0) device->zero(result.address, result.bytes / 8 * 4);
    });
    std::vector<Agreement> table;
    steps.compare(reference, table);
    return failed(table);
  };
  using Rows = std::set<std::string>;
  EXPECT_EQ(failed_when_spoiling("conv_forward", INT_MAX),
            (Rows{"training step loss", "training step gradient", "sampling step images"}));
  // The replays come first, so these leave the plain launches alone.
  EXPECT_EQ(failed_when_spoiling("adam_ema", 1),
            (Rows{"training step loss", "training replay bits"}));
  EXPECT_EQ(failed_when_spoiling("reverse_step", 1),
            (Rows{"sampling step images", "sampling replay bits"}));
}

TEST_P(DeviceCheck, AnErrorBecomesARowAndTheRestStillRuns) {
  const Saboteur saboteur("tick", [](const LaunchOperand&) { throw Error("it broke"); });
  const CheckResult result = check(Precision::fp32);
  const std::vector<Agreement>& table = result.tables.at(0).second;
  EXPECT_EQ(result.failures(), 1);
  EXPECT_THAT(table, ::testing::Contains(::testing::Field(&Agreement::note, "it broke")));
  EXPECT_EQ(table.back().name, "sampling replay");
}

DDPM_ON_EACH_DEVICE(DeviceCheck);

TEST(EdgePrograms, LaunchEveryKernelThatHasNoEdgeCases) {
  const DeviceScope scope(open_device({.name = "cpu"}));
  current_device()->tuning.for_gpu = true;
  std::set<std::string> untried = declared_kernels();
  for (const char* with_its_own : {"conv_forward", "conv_data_gradient", "conv_weight_gradient"})
    untried.erase(with_its_own);
  for (const auto source : {edge_programs, diffusion_edge_programs}) {
    for (const EdgeProgram& edge : source()) {
      for (const LaunchInfo& launch : edge.make()->launches()) {
        if (std::ranges::count(edge.kernels, launch.name) > 0) untried.erase(launch.name);
      }
    }
  }
  EXPECT_THAT(untried, ::testing::ElementsAre("attention", "attention_backward", "matmul"));
}

TEST(CheckOfAGpu, LeavesOutNoKernel) {
  const DeviceScope scope(open_device({.name = "cpu"}));
  current_device()->tuning.for_gpu = true;
  const CheckResult result =
      check_current_device({.batch = 1, .every_precision = false}, {*single_process()});
  std::set<std::string> wanted = declared_kernels(), checked;
  wanted.insert({"training step", "sampling step", "training replay", "sampling replay"});
  for (const Agreement& row : result.tables.at(0).second) checked.insert(row.name);
  EXPECT_EQ(checked, wanted);
}

}  // namespace
}  // namespace ddpm::test
