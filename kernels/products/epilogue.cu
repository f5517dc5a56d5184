#include "kernels/products/epilogue.h"

#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"

namespace ddpm {
namespace {

template <int V>
struct EpilogueBody : Epilogue {
  DDPM_BOTH void operator()(int64_t pack) const {
    // A GPU divides 32-bit numbers several times as fast.
    const auto first = static_cast<uint32_t>(pack * V);
    const auto width = static_cast<uint32_t>(columns), height = static_cast<uint32_t>(rows);
    const uint32_t row = first / width, column = first % width;
    const int64_t at =
        row / height * layout.batch_stride + row % height * layout.row_stride + column;
    const Pack<V> own = load<V>(Input{result.data, result.type}, at);
    const Pack<V> other = residual ? load<V>(Input{residual, result.type}, at) : Pack<V>{};
    const Pack<V> shift = bias ? load<V>(Input{bias, result.type}, column) : Pack<V>{};
    store(result, at, pack_of<V>([&](int i) { return own[i] + other[i] + shift[i]; }));
  }
};

}  // namespace

void add_epilogue(Device& device, const Epilogue& e) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const int64_t count = e.batch * e.rows * e.columns;
  if ((e.columns | e.layout.row_stride | e.layout.batch_stride) % kPack == 0 &&
      (address(e.result.data) | address(e.residual) | address(e.bias)) % 16 == 0) {
    return for_each(device, count / kPack, EpilogueBody<kPack>{e});
  }
  for_each(device, count, EpilogueBody<1>{e});
}

}  // namespace ddpm
