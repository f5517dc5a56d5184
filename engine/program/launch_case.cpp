#include "engine/program/launch_case.h"

#include <algorithm>
#include <cstring>

#include "engine/program/recording.h"
#include "kernels/core/check.h"
#include "kernels/nn/group_norm.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm {
namespace {

// Without scratch memory, and as they are once something has been put in them.
std::vector<LaunchOperand> compared_operands(const BoundLaunch& bound) {
  std::vector<LaunchOperand> operands = bound.operands;
  std::erase_if(operands, [](const LaunchOperand& operand) { return operand.is_scratch; });
  for (LaunchOperand& operand : operands) operand.is_new = false;
  return operands;
}

std::vector<LaunchOperand> filled_operands(const BoundLaunch& bound) {
  std::vector<LaunchOperand> operands = bound.operands;
  for (LaunchOperand& operand : operands) operand.is_new &= operand.is_scratch;
  return operands;
}

double norm_of(const Reference& reference) {
  double squares = 0;
  for (const double value : reference.values) squares += value * value;
  if (!reference.values.empty())
    return std::sqrt(squares * reference.result.count() / reference.values.size());
  with_float_type(reference.result.type, [&]<class Stored>(Stored stored) {
    for (size_t at = 0; at < reference.after.size(); at += sizeof stored) {
      std::memcpy(&stored, &reference.after[at], sizeof stored);
      squares += std::pow(static_cast<float>(stored), 2);
    }
  });
  return std::sqrt(squares);
}

class LaunchTrial : public Trial {
 public:
  LaunchTrial(Device& on, LaunchInfo launch) : Trial(on), launch_(std::move(launch)) {}

  Candidates<Workspace> candidates(const std::string& variant) final {
    return only(variant, [=, this] { return [=, this] { run_as(variant); }; });
  }

 protected:
  void run_as(const std::string& variant) const {
    const ForcedVariant forced(device, launch_.name, variant);
    work_(device);
  }

  std::vector<Reference> with_limits(std::vector<Reference> references) const {
    DDPM_REQUIRE(!references.empty(), "it writes nothing to compare");
    // After dx, this kernel writes sums over pixels. They are as coarse as their terms, and in a
    // group of one channel they cancel to nothing.
    const bool sums_its_result = launch_.name == kernels::group_norm_backward.name;
    const double norm = sums_its_result ? norm_of(references[0]) : 0;
    const Compared what =
        is_product(launch_) || sums_its_result ? Compared::rounded_sums : Compared::result;
    const bool multiplies_floats =
        is_product(launch_) && std::ranges::none_of(operands, is_half, &LaunchOperand::type);
    for (Reference& reference : references) {
      const DType type = (sums_its_result ? references[0] : reference).result.type;
      reference.limit = error_limit(what, arithmetic_of(device, type, multiplies_floats));
      reference.least_size = norm / std::sqrt(reference.result.count());
    }
    return references;
  }

  LaunchInfo launch_;
  Launch::Work work_;
};

class TrialInPlace final : public LaunchTrial {
 public:
  TrialInPlace(Device& on, const LaunchInfo& launch, const BoundLaunch& bound,
               std::shared_ptr<const OperandSnapshot> snapshot)
      : LaunchTrial(on, launch),
        compared_(compared_operands(bound)),
        snapshot_(std::move(snapshot)) {
    operands = filled_operands(bound);
    work_ = bound.work;
  }

  void reset() override {
    for (size_t i = 0; i < compared_.size(); ++i) {
      device.upload(compared_[i].address, snapshot_->before[i].data(), compared_[i].bytes);
    }
  }

  std::vector<Reference> references() override {
    DDPM_REQUIRE(std::ranges::equal(compared_, snapshot_->before, {}, &LaunchOperand::bytes,
                                    &std::vector<std::byte>::size),
                 "its operands are not those of the CPU's launch");
    std::vector<Reference> all;
    for (size_t i = 0; i < compared_.size(); ++i) {
      if (!compared_[i].is_written) continue;
      all.push_back(
          {.result = compared_[i], .before = snapshot_->before[i], .after = snapshot_->after[i]});
    }
    return with_limits(std::move(all));
  }

 private:
  std::vector<LaunchOperand> compared_;
  std::shared_ptr<const OperandSnapshot> snapshot_;
};

class TrialOnNoise final : public LaunchTrial {
 public:
  TrialOnNoise(Device& on, const Launch& launch, const std::vector<Launch>& set_up)
      : LaunchTrial(on, launch.info) {
    std::map<std::tuple<const Storage*, size_t, size_t>, std::byte*> stand_ins;
    const auto stand_in = [&](const Tensor& tensor) {
      std::byte*& address = stand_ins[{TensorInternals::storage(tensor).get(),
                                       TensorInternals::offset(tensor), tensor.bytes()}];
      if (address != nullptr) return std::pair{address, false};
      address = add_result(tensor.type(), tensor.count()).address;
      fill(operands.back(), stand_ins.size());
      return std::pair{address, false};
    };
    for (const Launch& earlier : set_up) BoundLaunch(earlier, stand_in).work(device);
    const BoundLaunch bound(launch, stand_in);
    operands = bound.operands;
    work_ = bound.work;
  }

  // Noise and not NaN, since a launch may add to a result, or write only a part of it.
  void reset() override {
    for (const LaunchOperand& operand : operands) {
      if (operand.is_result()) fill(operand, 0);
    }
  }

  std::vector<Reference> references() override {
    reset();
    run_as(launch_.variants[0]);
    std::vector<Reference> all;
    for (const LaunchOperand& operand : operands) {
      if (!operand.is_result()) continue;
      all.push_back(is_float(operand.type) ? sample_result(device, operand) : Reference{operand});
      if (is_float(operand.type)) continue;
      all.back().before = all.back().after = std::vector<std::byte>(operand.bytes);
      device.download(all.back().after.data(), operand.address, operand.bytes);
    }
    return with_limits(std::move(all));
  }

 private:
  // Zero is a valid index, clock or mask.
  void fill(const LaunchOperand& operand, uint32_t seed) const {
    if (!is_float(operand.type)) return device.zero(operand.address, operand.bytes);
    fill_with_noise(device, {operand.address, operand.type}, operand.count(), seed);
  }
};

}  // namespace

OperandSnapshot run_plainly(Device& device, const LaunchInfo& launch, const BoundLaunch& bound) {
  for (const LaunchOperand& operand : bound.operands) {
    if (!operand.is_result() || !operand.is_new) continue;
    // All ones is NaN, which shows a value that a variant leaves unwritten.
    device.upload(operand.address, std::vector(operand.bytes, std::byte{0xff}).data(),
                  operand.bytes);
  }
  const auto download = [&](bool only_written) {
    std::vector<std::vector<std::byte>> contents;
    for (const LaunchOperand& operand : compared_operands(bound)) {
      auto& bytes = contents.emplace_back(only_written && !operand.is_written ? 0 : operand.bytes);
      device.download(bytes.data(), operand.address, bytes.size());
    }
    return contents;
  };
  OperandSnapshot snapshot = {download(false)};
  const bool has_float64 = std::ranges::count(launch.variants, kFloat64Variant) > 0;
  const ForcedVariant forced(device, launch.name, has_float64 ? kFloat64Variant : "plain");
  observed(launch.name, filled_operands(bound), [&] { bound.work(device); });
  snapshot.after = download(true);
  return snapshot;
}

Case case_of(const LaunchInfo& launch, const BoundLaunch& bound, OperandSnapshot reference) {
  Case made = {.kernel = launch.name,
               .shapes = launch.shapes,
               .flops = launch.flops,
               .bytes = launch.bytes,
               .is_autotuned = false,
               .chosen = launch.variant};
  for (const std::string& name :
       is_product(launch) ? std::vector{launch.variant} : launch.variants) {
    made.variants.push_back({name});
  }
  made.prepare = [&device = *current_device(), launch, &bound,
                  snapshot = std::make_shared<const OperandSnapshot>(std::move(reference))] {
    return std::make_unique<TrialInPlace>(device, launch, bound, snapshot);
  };
  return made;
}

Choice<Workspace> autotune(const Launch& launch, const std::string& key,
                           const std::vector<Launch>& set_up,
                           const std::function<bool(const std::string& variant)>& is_registered) {
  Device& device = *current_device();
  Case work = {.kernel = launch.info.name, .shapes = key, .prepare = [&] {
                 return std::make_unique<TrialOnNoise>(device, launch, set_up);
               }};
  for (const std::string& name : launch.info.variants) {
    const bool is_own = !is_registered(name),
               competes = name != "plain" || name == launch.info.variants[0];
    work.variants.push_back(
        {.name = name, .is_registered = !is_own, .is_trusted = is_own, .competes = competes});
  }
  return device.libraries().choose(work, device.tuning.request({work.kernel, "all"}));
}

}  // namespace ddpm
