// A launch that has its addresses.
#pragma once

#include "engine/program.h"
#include "kernels/tuning/observer.h"

namespace ddpm {

struct BoundLaunch {
  // Says where a tensor is, and whether it is new there (see LaunchOperand).
  using AddressOf = std::function<std::pair<std::byte*, bool>(const Tensor&)>;

  Launch::Work work;
  std::vector<LaunchOperand> operands;

  BoundLaunch(const Launch& launch, const AddressOf& address_of);
  // To the tensors' own memory.
  explicit BoundLaunch(const Launch& launch);

  void start(Device& device, LaunchInfo& info) const;
};

}  // namespace ddpm
