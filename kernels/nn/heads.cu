#include "kernels/nn/heads.h"

#include <cstring>

#include "kernels/core/packed.h"
#include "kernels/cpu/tasks.h"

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

// On a CPU the divisions above cost more than the copying.
void regroup_by_rows(Device& device, const RegroupHeads& args) {
  const int64_t rows = int64_t{args.tokens} * args.parts, bytes = args.width * size_of(args.x.type);
  cpu::for_each_task(device.threads, args.batch * rows, [&](int64_t row, int /*worker*/) {
    int64_t merged = row * args.heads * bytes,
            apart = (row / rows * args.heads * rows + row % rows) * bytes;
    for (int head = 0; head < args.heads; ++head, merged += bytes, apart += rows * bytes) {
      std::memcpy(args.out.as<char>() + (args.split ? apart : merged),
                  args.x.as<char>() + (args.split ? merged : apart), bytes);
    }
  });
}

bool is_a_plain_copy(const Device& device, const RegroupHeads& args) {
  return !device.tuning.for_gpu && args.x.type == args.out.type;
}

}  // namespace

constinit const Kernel<RegroupHeads> regroup_heads =
    packed_kernel<RegroupHeads, RegroupHeadsBody>("regroup_heads")
        .preferring({"rows", regroup_by_rows, is_a_plain_copy});

}  // namespace ddpm::kernels
