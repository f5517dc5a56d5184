#include "kernels/nn/heads.h"

#include "kernels/core/packed.h"

namespace ddpm::kernels {
namespace {

template <int V>
struct RegroupHeadsBody : RegroupHeads {
  bool packable() const { return width % V == 0; }
  void run(Device& device) const {
    for_each(device, int64_t{batch} * tokens * parts * heads * width / V, *this);
  }

  DDPM_BOTH void operator()(int64_t pack) const {
    const auto merged = static_cast<uint32_t>(pack * V);
    const uint32_t channel = merged % width, head = merged / width % heads;
    const uint32_t row = merged / width / heads, rows = tokens * parts;
    const uint32_t apart = ((row / rows * heads + head) * rows + row % rows) * width + channel;
    store(out, split ? apart : merged, load<V>(x, split ? merged : apart));
  }
};

}  // namespace

const Kernel<RegroupHeads> regroup_heads =
    packed_kernel<RegroupHeads, RegroupHeadsBody>("regroup_heads");

}  // namespace ddpm::kernels
