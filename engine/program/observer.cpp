#include "engine/program/observer.h"

#include <utility>

namespace ddpm {
namespace {

LaunchObserver& launch_observer() {
  static LaunchObserver observer;
  return observer;
}

class NotedOperands : public Operands {
 public:
  using AddressOf = std::function<std::pair<std::byte*, bool>(const Tensor&)>;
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

LaunchObserver set_launch_observer(LaunchObserver observer) {
  return std::exchange(launch_observer(), std::move(observer));
}

LaunchCounters observed(const LaunchInfo& info, const std::vector<LaunchOperand>& operands,
                        const std::function<void()>& start) {
  if (launch_observer()) return launch_observer()(info, operands, start);
  start();
  return {};
}

BoundLaunch::BoundLaunch(const Launch& launch, const NotedOperands::AddressOf& address_of) {
  NotedOperands addresses(address_of, operands);
  work = launch.bind(addresses);
}

void BoundLaunch::start(Device& device, LaunchInfo& info) const {
  info.counters = observed(info, operands, [&] { work(device); });
}

}  // namespace ddpm
