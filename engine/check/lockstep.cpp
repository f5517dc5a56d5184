#include "engine/check/lockstep.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "engine/program/autotune_case.h"
#include "engine/program/observer.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/nn/attention.h"
#include "kernels/nn/group_norm.h"

namespace ddpm {
namespace {

using OperandList = std::vector<LaunchOperand>;
using Contents = std::vector<std::vector<std::byte>>;  // of each operand
using Start = std::function<void()>;

// Calls `run`, which starts one launch, and has `around` start it instead. Scratch memory is left
// out of the operands, because each device has its own needs.
void intercept(const Start& run,
               const std::function<void(const OperandList&, const Start&)>& around) {
  struct Restore {
    LaunchObserver outer;
    ~Restore() { set_launch_observer(std::move(outer)); }
  } restore;
  restore.outer =
      set_launch_observer([&](const LaunchInfo& info, const OperandList& all, const Start& start) {
        OperandList operands = all;
        std::erase_if(operands, [](const LaunchOperand& operand) { return operand.is_scratch; });
        LaunchCounters counters;
        around(operands, [&] {
          if (!restore.outer) return start();
          OperandList filled = all;  // by `around`, so they hold no other tensor's leftovers
          for (LaunchOperand& operand : filled) operand.is_new &= operand.is_scratch;
          counters = restore.outer(info, filled, start);
        });
        return counters;
      });
  run();
}

Contents download_operands(Device& device, const OperandList& operands, bool only_written) {
  Contents contents;
  for (const LaunchOperand& operand : operands) {
    auto& bytes = contents.emplace_back(only_written && !operand.is_written ? 0 : operand.bytes);
    device.download(bytes.data(), operand.address, bytes.size());
  }
  return contents;
}

// What one launch found in its operands on the CPU, and what it left in those that it writes.
struct ReferenceLaunch {
  OperandList operands;
  Contents before, after;
};

ReferenceLaunch run_reference(Device& device, const Start& run) {
  ReferenceLaunch launch;
  intercept(run, [&](const OperandList& operands, const Start& start) {
    for (const LaunchOperand& operand : operands) {
      if (!operand.is_written || !operand.is_new) continue;
      // All ones is NaN, which shows a value that the device leaves unwritten.
      device.upload(operand.address, std::vector(operand.bytes, std::byte{0xff}).data(),
                    operand.bytes);
    }
    launch = {operands, download_operands(device, operands, false), {}};
    start();
    launch.after = download_operands(device, operands, true);
  });
  return launch;
}

ReferenceLaunch run_reference(Device& cpu, Program& program, size_t index) {
  ReferenceLaunch launch;
  size_t place = 0;
  program.walk([&](const LaunchInfo&, const Start& run) {
    if (place++ == index) launch = run_reference(cpu, run);
  });
  return launch;
}

Contents run_from(Device& device, const ReferenceLaunch& reference, const Start& run) {
  Contents results;
  intercept(run, [&](const OperandList& operands, const Start& start) {
    DDPM_REQUIRE(std::ranges::equal(operands, reference.operands, {}, &LaunchOperand::bytes,
                                    &LaunchOperand::bytes),
                 "its operands are not those of the CPU's launch");
    for (size_t i = 0; i < operands.size(); ++i) {
      device.upload(operands[i].address, reference.before[i].data(), operands[i].bytes);
    }
    start();
    results = download_operands(device, operands, true);
  });
  return results;
}

// Calls `use(actual, expected)` for each value that either side changed.
template <class Stored, class Use>
void each_changed(const ReferenceLaunch& reference, const Contents& results, size_t operand,
                  const Use& use) {
  for (size_t at = 0; at + sizeof(Stored) <= results[operand].size(); at += sizeof(Stored)) {
    const auto is_unchanged = [&](const Contents& side) {
      return std::memcmp(&side[operand][at], &reference.before[operand][at], sizeof(Stored)) == 0;
    };
    if (is_unchanged(results) && is_unchanged(reference.after)) continue;
    const auto value = [&](const Contents& side) {
      Stored stored;
      std::memcpy(&stored, &side[operand][at], sizeof stored);
      return static_cast<float>(stored);
    };
    use(value(results), value(reference.after));
  }
}

// Integers, and structs of floats and counters. Each word is measured against itself. Read as a
// float, a small integer is a denormal, which is in proportion to it.
double error_of_words(const ReferenceLaunch& reference, const Contents& results, size_t operand) {
  if (reference.operands[operand].type != DType::u8) {
    return results[operand] == reference.after[operand] ? 0 : INFINITY;
  }
  double error = 0;
  each_changed<float>(reference, results, operand, [&](float actual, float expected) {
    Distance distance;
    distance.add(actual, expected);
    error = std::max(error, distance.overall());
  });
  return error;
}

// A convolution, a product or fused attention. Its variant was settled when it was recorded.
bool is_product(const LaunchInfo& launch) {
  return !launch.autotune_cases.empty() && launch.autotune_cases[0]->kernel == launch.name;
}

// After dx, this kernel writes sums over pixels. They are as coarse as their terms, and in a group
// of one channel they cancel to nothing.
bool is_norm_backward(const LaunchInfo& launch) {
  return launch.name == kernels::group_norm_backward.name;
}

// A 16-bit step leaves its few fp32 products to tf32 too.
bool may_use_tf32(const Device& device, const LaunchInfo& launch, const OperandList& operands) {
  return is_product(launch) && device.precision != Precision::fp32 &&
         std::ranges::none_of(operands, is_half, &LaunchOperand::type);
}

// A bf16 value that rounds the other way moves by up to 2⁻⁷ of itself, and an f16 by 2⁻¹⁰.
double limit_for(const Device& device, const LaunchInfo& launch, const OperandList& operands,
                 DType type) {
  const bool may_round_twice = is_product(launch) || is_norm_backward(launch);
  if (type == DType::bf16) return may_round_twice ? 2e-2 : 1e-2;
  if (type == DType::f16) return may_round_twice ? 4e-3 : 2e-3;
  return may_use_tf32(device, launch, operands) ? 4e-3 : 1e-4;
}

Agreement judge_launch(const Device& device, const LaunchInfo& launch, const std::string& variant,
                       const ReferenceLaunch& reference, const Contents& results) {
  std::optional<std::pair<DType, double>> first_result;  // its type and norm

  std::vector<Agreement> worst;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!reference.operands[i].is_written) continue;
    DType type = reference.operands[i].type;
    double error = 0;
    if (is_float(type)) {
      Distance distance;
      with_float_type(type, [&]<class Stored>(Stored) {
        each_changed<Stored>(reference, results, i,
                             [&](float actual, float expected) { distance.add(actual, expected); });
      });
      if (!first_result) first_result = {type, distance.expected_norm()};
      if (is_norm_backward(launch)) {
        type = first_result->first;
        distance.expect_at_least(first_result->second);
      }
      error = std::max(distance.overall(), distance.at_worst());
    } else {
      error = error_of_words(reference, results, i);
    }
    const double limit = limit_for(device, launch, reference.operands, type);
    add_agreement(worst, {launch.name, variant, error, limit, launch.shapes});
  }
  DDPM_REQUIRE(!worst.empty(), "it writes nothing to compare");
  worst[0].comparisons = 1;
  return worst[0];
}

// In its scope, the current device takes this variant of the kernel.
class ForcedVariant {
 public:
  ForcedVariant(const std::string& kernel, const std::string& variant) {
    tuning_.variants[kernel] = variant;
  }
  ~ForcedVariant() { tuning_ = std::move(asked_); }

 private:
  Tuning& tuning_ = current_device()->tuning;
  Tuning asked_ = tuning_;
};

Agreement compare_variant(const LaunchInfo& launch, const std::string& variant, const Start& run,
                          const ReferenceLaunch& reference) {
  Device& device = *current_device();
  const ForcedVariant forced(launch.name, variant);
  return judge_launch(device, launch, variant, reference, run_from(device, reference, run));
}

// The variants that were not chosen for a shape cannot run in its launch.
void try_rivals(const AutotuneCase& autotune_case, std::vector<Agreement>& table) {
  for (const std::string& variant : autotune_case.variants) {
    if (variant == autotune_case.chosen || variant == autotune_case.library) continue;
    const Verdict verdict = autotune_case.try_variant(variant, /*timed=*/false).verdict;
    add_agreement(table, {autotune_case.kernel, variant, verdict.error, verdict.tolerance,
                          autotune_case.shapes + ": " + verdict.reason});
  }
}

void compare_variants(const LaunchInfo& launch, const Start& run, const ReferenceLaunch& reference,
                      std::vector<Agreement>& table) {
  if (is_product(launch)) {
    return add_agreement(table, compare_variant(launch, launch.variant, run, reference));
  }
  if (current_device()->precision == Precision::tf32) return;  // the rest do just as in fp32
  for (const std::string& variant : launch.variants) {
    add_agreement(table, compare_variant(launch, variant, run, reference));
  }
}

}  // namespace

std::vector<Agreement> compare_with_plain(const LaunchInfo& launch, const Start& run) {
  const ReferenceLaunch reference = [&] {
    const ForcedVariant forced(launch.name, "plain");
    return run_reference(*current_device(), run);
  }();
  std::vector<Agreement> rows;
  rows.reserve(launch.variants.size());
  for (const std::string& variant : launch.variants) {
    rows.push_back(compare_variant(launch, variant, run, reference));
  }
  return rows;
}

std::shared_ptr<Device> open_reference(Precision precision, int threads) {
  auto cpu = open_device({.name = "cpu", .precision = precision, .threads = threads});
  cpu->tuning.variants["all"] = "plain";
  return cpu;
}

void compare_launches(const MakeProgram& make, std::vector<Agreement>& table) {
  const Device& device = *current_device();
  const std::shared_ptr<Device> cpu = open_reference(device.precision, device.threads);
  cpu->tuning.for_gpu = device.tuning.for_gpu;
  cpu->multiprocessors = device.multiprocessors;
  cpu->shared_memory_bytes = device.shared_memory_bytes;
  const std::shared_ptr<Program> tested = make();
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
  size_t index = 0;
  std::set<std::string> tried;
  tested->walk([&](const LaunchInfo& launch, const Start& run) {
    try {
      compare_variants(launch, run, run_reference(*cpu, *reference, index++), table);
      for (const auto& autotune_case : launch.autotune_cases) {
        if (tried.insert(autotune_case->kernel + autotune_case->shapes).second)
          try_rivals(*autotune_case, table);
      }
    } catch (const Error& error) {
      fail("{} on {}: {}", launch.name, launch.shapes, error.what());
    }
  });
}

}  // namespace ddpm
