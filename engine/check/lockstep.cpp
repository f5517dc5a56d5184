#include "engine/check/lockstep.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engine/program/internals.h"
#include "engine/program/launch_case.h"
#include "kernels/core/check.h"
#include "kernels/nn/attention.h"

namespace ddpm {
namespace {

void add_rows(Case work, bool repeats, const std::vector<VariantName>& only,
              std::vector<Agreement>& table) {
  std::erase_if(work.variants, [&](const CaseVariant& variant) {
    return !only.empty() && std::ranges::count(only, VariantName{work.kernel, variant.name}) == 0;
  });
  if (work.variants.empty()) return;
  const std::vector<Row> rows = current_device()->libraries().measure(
      work, {.timing = MeasureOptions::kUntimed, .repeats = repeats});
  for (const CaseVariant& variant : work.variants) {
    const Accuracy accuracy = summary_of(rows, variant).accuracy;
    add_agreement(table, {work.kernel, variant.name, accuracy.error, accuracy.limit,
                          work.shapes + ": " + accuracy.reason});
  }
}

// The variants that were not chosen for a shape cannot run in its launch.
Case rivals_of(Case work) {
  std::erase_if(work.variants, [&](const CaseVariant& variant) {
    return variant.name == work.chosen || variant.is_library;
  });
  return work;
}

}  // namespace

std::shared_ptr<Device> open_reference(Precision precision, int threads) {
  auto cpu = open_device({.name = "cpu", .precision = precision, .threads = threads});
  cpu->tuning.variants["all"] = "plain";
  return cpu;
}

void compare_launches(const MakeProgram& make, std::vector<Agreement>& table,
                      const std::vector<VariantName>& only) {
  Device& device = *current_device();
  const std::shared_ptr<Device> cpu = open_reference(device.precision, device.threads);
  cpu->tuning.for_gpu = device.tuning.for_gpu;
  cpu->multiprocessors = device.multiprocessors;
  cpu->shared_memory_bytes = device.shared_memory_bytes;
  // The reference has no packed weights to hand over.
  const bool packed = std::exchange(device.tuning.packs_weights, false);
  const std::shared_ptr<Program> tested = make();
  device.tuning.packs_weights = packed;
  for (const LaunchInfo& launch : tested->launches()) {
    if (launch.name == kernels::attention.name) cpu->tuning.variants[launch.shapes] = "direct";
  }
  const std::shared_ptr<Program> reference = [&] {
    const DeviceScope scope(cpu);
    return make();
  }();
  // A first run multiplies much by zero, such as Adam's moments. The second is the one compared.
  reference->run();

  DDPM_REQUIRE(std::ranges::equal(tested->launches(), reference->launches(), {}, &LaunchInfo::name,
                                  &LaunchInfo::name),
               "{} records other launches than the CPU", device.name());
  const std::vector<LaunchInfo> launches = tested->launches(), on_the_cpu = reference->launches();
  std::set<std::string> tried;
  for (size_t i = 0; i < launches.size(); ++i) {
    const LaunchInfo& launch = launches[i];
    try {
      OperandSnapshot expected =
          run_plainly(*cpu, on_the_cpu[i], ProgramInternals::bound(*reference, i));
      // The other kernels do in tf32 just as in fp32. Whole replays show whether bits repeat.
      if (is_product(launch) || device.precision != Precision::tf32) {
        add_rows(case_of(launch, ProgramInternals::bound(*tested, i), std::move(expected)),
                 /*repeats=*/false, only, table);
      }
      for (const auto& work : launch.cases) {
        if (tried.insert(work->kernel + work->shapes).second)
          add_rows(rivals_of(*work), /*repeats=*/true, only, table);
      }
    } catch (const Error& error) {
      fail("{} on {}: {}", launch.name, launch.shapes, error.what());
    }
  }
}

}  // namespace ddpm
