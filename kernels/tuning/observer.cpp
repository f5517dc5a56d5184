#include "kernels/tuning/observer.h"

#include <utility>

namespace ddpm {
namespace {

LaunchObserver& launch_observer() {
  static LaunchObserver observer;
  return observer;
}

}  // namespace

LaunchObserver set_launch_observer(LaunchObserver observer) {
  return std::exchange(launch_observer(), std::move(observer));
}

LaunchCounters observed(const std::string& kernel, const std::vector<LaunchOperand>& operands,
                        const std::function<void()>& start) {
  if (launch_observer()) return launch_observer()(kernel, operands, start);
  start();
  return {};
}

}  // namespace ddpm
