#include "kernels/nn/strided_copy.h"

#include "kernels/core/packed.h"

namespace ddpm::kernels {
namespace {

template <int V>
struct StridedCopyBody : StridedCopy {
  bool packable() const {
    uint32_t lengths = axes[0].size | x_first | out_first;
    for (int k = 1; k < rank; ++k) lengths |= axes[k].x_stride | axes[k].out_stride;
    return axes[0].x_stride == 1 && axes[0].out_stride == 1 && lengths % V == 0;
  }
  void run(Device& device) const {
    int64_t count = 1;
    for (const CopyAxis& axis : axes) count *= axis.size;
    for_each(device, count / V, *this);
  }

  DDPM_BOTH void operator()(int64_t pack) const {
    uint32_t rest = static_cast<uint32_t>(pack) * V, from = x_first, to = out_first;
    for (int k = 0; k < rank; ++k) {
      const uint32_t i = rest % axes[k].size;
      rest /= axes[k].size;
      from += i * axes[k].x_stride;
      to += i * axes[k].out_stride;
    }
    store(out, to, load<V>(x, from));
  }
};

}  // namespace

constinit const Kernel<StridedCopy> strided_copy =
    packed_kernel<StridedCopy, StridedCopyBody>("strided_copy");

}  // namespace ddpm::kernels
