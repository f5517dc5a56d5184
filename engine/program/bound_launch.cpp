#include "engine/program/bound_launch.h"

#include "engine/storage.h"
#include "kernels/tuning/streams.h"

namespace ddpm {
namespace {

class NotedOperands : public Operands {
 public:
  using AddressOf = BoundLaunch::AddressOf;
  NotedOperands(const AddressOf& address_of, std::vector<LaunchOperand>& noted)
      : address_of_(address_of), noted_(noted) {}

 private:
  void* use(const Tensor& tensor, Access access, size_t bytes_moved) override {
    if (!tensor) return nullptr;
    const auto [address, is_new] = address_of_(tensor);
    const bool is_written = access == kWrite;
    noted_.push_back({address, tensor.bytes(), tensor.type(), is_written,
                      is_written && bytes_moved == 0, is_new});
    return address;
  }

  const AddressOf& address_of_;
  std::vector<LaunchOperand>& noted_;
};

}  // namespace

BoundLaunch::BoundLaunch(const Launch& launch, const AddressOf& address_of) {
  NotedOperands addresses(address_of, operands);
  work = launch.bind(addresses);
}

BoundLaunch::BoundLaunch(const Launch& launch)
    : BoundLaunch(launch, [](const Tensor& tensor) {
        return std::pair{TensorInternals::address(tensor), false};
      }) {}

void BoundLaunch::start(Device& device, LaunchInfo& info) const {
  const DependentLaunchScope scope(device,
                                   info.uses_dependent_launch || device.uses_dependent_launch);
  info.counters = observed(info.name, operands, [&] { work(device); });
}

}  // namespace ddpm
