#include "kernels/nn/tick.h"

#include "kernels/core/parallel.h"

namespace ddpm::kernels {
namespace {

struct TickBody : Tick {
  static void run(Device& device, const Tick& args) { for_each(device, 1, TickBody{args}); }

  DDPM_BOTH void operator()(int64_t) const { ++clock->step; }
};

}  // namespace

constinit const Kernel<Tick> tick = {"tick", {{{"plain", TickBody::run}}}};

}  // namespace ddpm::kernels
