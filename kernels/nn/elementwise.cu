#include "kernels/nn/elementwise.h"

#include "kernels/core/math.h"
#include "kernels/core/packed.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

template <int V>
struct CombineBody : Combine {
  bool packable() const { return count % V == 0; }
  void run(Device& device) const { for_each(device, count / V, *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const Pack<V> xs = x.data ? load<V>(x, pack * V) : Pack<V>{};
    const Pack<V> ys = y.data ? load<V>(y, pack * V) : Pack<V>{};
    store(out, pack * V, pack_of<V>([&](int i) { return a * xs[i] + b * ys[i] + c; }));
  }
};

template <int V>
struct MultiplyBody : Multiply {
  bool packable() const { return count % V == 0; }
  void run(Device& device) const { for_each(device, count / V, *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const Pack<V> xs = load<V>(x, pack * V), ys = load<V>(y, pack * V);
    store(out, pack * V, pack_of<V>([&](int i) { return xs[i] * ys[i]; }));
  }
};

enum class Curve { silu, gelu, gelu_tanh };

template <Curve kCurve>
DDPM_BOTH float value_at(float x) {
  return kCurve == Curve::silu ? silu_of(x) : kCurve == Curve::gelu ? gelu_of(x) : gelu_tanh_of(x);
}

template <Curve kCurve>
DDPM_BOTH float slope_at(float x) {
  if (kCurve == Curve::silu) return silu_slope(x);
  return kCurve == Curve::gelu ? gelu_slope(x) : gelu_tanh_slope(x);
}

template <int V, Curve kCurve>
struct ActivationBody : Activation {
  bool packable() const { return count % V == 0; }
  void run(Device& device) const { for_each(device, count / V, *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const Pack<V> xs = load<V>(x, pack * V);
    if (dy.data) {
      const Pack<V> dys = load<V>(dy, pack * V);
      store(out, pack * V, pack_of<V>([&](int i) { return dys[i] * slope_at<kCurve>(xs[i]); }));
    } else {
      store(out, pack * V, pack_of<V>([&](int i) { return value_at<kCurve>(xs[i]); }));
    }
  }
};

template <int V>
using SiluBody = ActivationBody<V, Curve::silu>;
template <int V>
using GeluBody = ActivationBody<V, Curve::gelu>;
template <int V>
using GeluTanhBody = ActivationBody<V, Curve::gelu_tanh>;

template <int V>
struct AddRowBody : AddRow {
  bool packable() const { return columns % V == 0; }
  void run(Device& device) const { for_each(device, count / V, *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const Pack<V> xs = x.data ? load<V>(x, pack * V) : Pack<V>{};
    const Pack<V> added = load<V>(row, static_cast<uint32_t>(pack) % (columns / V) * V);
    store(out, pack * V, pack_of<V>([&](int i) { return xs[i] + added[i]; }));
  }
};

}  // namespace

constinit const Kernel<Combine> combine =
    with_rows(packed_kernel<Combine, CombineBody>("combine"), by_rows);
constinit const Kernel<Multiply> multiply = packed_kernel<Multiply, MultiplyBody>("multiply");
constinit const Kernel<Activation> silu =
    with_rows(packed_kernel<Activation, SiluBody>("silu"), silu_by_rows);
constinit const Kernel<Activation> gelu =
    with_rows(packed_kernel<Activation, GeluBody>("gelu"), gelu_by_rows);
constinit const Kernel<Activation> gelu_tanh =
    with_rows(packed_kernel<Activation, GeluTanhBody>("gelu_tanh"), gelu_tanh_by_rows);
constinit const Kernel<AddRow> add_row = packed_kernel<AddRow, AddRowBody>("add_row");

}  // namespace ddpm::kernels
