#include "kernels/core/parallel.h"
#include "kernels/cuda/helper_kernels.h"

namespace ddpm::cuda {
namespace {

template <class T>
struct TimingNoise {
  T* values;

  DDPM_BOTH void operator()(int64_t i) const {
    uint32_t bits = static_cast<uint32_t>(i + 1) * 0x9e3779b1U;
    bits = (bits ^ (bits >> 15)) * 0x9e3779b1U;
    values[i] = static_cast<T>(static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F);
  }
};

template <class T>
struct EpilogueSum {
  Epilogue args;

  DDPM_BOTH void operator()(int64_t i) const {
    const int64_t row = i / args.columns;
    const int64_t column = i % args.columns;
    const int64_t at = row / args.rows * args.layout.batch_stride +
                       row % args.rows * args.layout.row_stride + column;
    auto value = static_cast<float>(args.result.as<T>()[at]);
    if (args.residual) value += static_cast<float>(static_cast<const T*>(args.residual)[at]);
    if (args.bias) value += static_cast<float>(static_cast<const T*>(args.bias)[column]);
    args.result.as<T>()[at] = static_cast<T>(value);
  }
};

}  // namespace

void fill_with_noise(Device& device, Output values, int64_t count) {
  with_real_type(values.type, [&](auto real) {
    using T = decltype(real);
    for_each(device, count, TimingNoise<T>{static_cast<T*>(values.data)});
  });
}

void add_epilogue(Device& device, const Epilogue& epilogue) {
  with_real_type(epilogue.result.type, [&](auto real) {
    for_each(device, epilogue.batch * epilogue.rows * epilogue.columns,
             EpilogueSum<decltype(real)>{epilogue});
  });
}

}  // namespace ddpm::cuda
