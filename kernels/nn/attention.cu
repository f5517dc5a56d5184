// The variant "direct" is the formulas of kernels/core/attention.h, a token at a time. It is what a
// GPU's fused attention is checked against, so only the CPU offers it.
#include "kernels/nn/attention.h"

#include <algorithm>
#include <vector>

#include "kernels/core/packed.h"
#include "kernels/mma/mma.h"

namespace ddpm::kernels {
namespace {

// One head of one image, as a [tokens × width] matrix.
class HeadMatrix {
 public:
  HeadMatrix(const AttentionShape& shape, int index, int stride, const void* from = nullptr)
      : shape_(shape),
        first_(int64_t{index / shape.heads} * shape.tokens * stride +
               index % shape.heads * shape.width),
        stride_(stride),
        values_(int64_t{shape.tokens} * shape.width) {
    for (size_t i = 0; from != nullptr && i < values_.size(); ++i) {
      values_[i] = load<1>(Input{from, shape.type}, place(i))[0];
    }
  }

  double dot(int row, const HeadMatrix& other, int other_row) const {
    double sum = 0;
    for (int c = 0; c < shape_.width; ++c) sum += at(row, c) * other.at(other_row, c);
    return sum;
  }
  void add(int row, double factor, const HeadMatrix& other, int other_row) {
    for (int c = 0; c < shape_.width; ++c) {
      values_[row * shape_.width + c] += factor * other.at(other_row, c);
    }
  }
  void write(void* to) const {
    for (size_t i = 0; i < values_.size(); ++i) {
      store(Output{to, shape_.type}, place(i), Pack<1>{static_cast<float>(values_[i])});
    }
  }

 private:
  double at(int row, int c) const { return values_[row * shape_.width + c]; }
  int64_t place(int64_t i) const { return first_ + i / shape_.width * stride_ + i % shape_.width; }

  AttentionShape shape_;
  int64_t first_;
  int stride_;
  std::vector<double> values_;
};

int64_t statistic_of(const AttentionShape& shape, int index, int token) {
  return (int64_t{index / shape.heads} * shape.tokens + token) * shape.heads + index % shape.heads;
}

void attend_directly(Device& device, const Attention& args) {
  const AttentionShape& shape = args.shape;
#pragma omp parallel for num_threads(device.threads)
  for (int index = 0; index < shape.batch * shape.heads; ++index) {
    const auto read = [&](const void* from) {
      return HeadMatrix(shape, index, shape.stride, from);
    };
    const HeadMatrix q = read(args.q), k = read(args.k), v = read(args.v);
    HeadMatrix y(shape, index, shape.channels());
    std::vector<double> s(shape.tokens);
    for (int i = 0; i < shape.tokens; ++i) {
      for (int j = 0; j < shape.tokens; ++j) s[j] = shape.scale() * q.dot(i, k, j);
      const double largest = *std::max_element(s.begin(), s.end());
      double sum = 0;
      for (const double score : s) sum += std::exp(score - largest);
      const double log_sum = largest + std::log(sum);
      for (int j = 0; j < shape.tokens; ++j) y.add(i, std::exp(s[j] - log_sum), v, j);
      if (args.log_sums) args.log_sums[statistic_of(shape, index, i)] = static_cast<float>(log_sum);
    }
    y.write(args.y);
  }
}

void attend_backward_directly(Device& device, const AttentionBackward& args) {
  const AttentionShape& shape = args.shape;
#pragma omp parallel for num_threads(device.threads)
  for (int index = 0; index < shape.batch * shape.heads; ++index) {
    const auto read = [&](const void* from) {
      return HeadMatrix(shape, index, shape.stride, from);
    };
    const HeadMatrix q = read(args.q), k = read(args.k), v = read(args.v);
    const HeadMatrix dy(shape, index, shape.channels(), args.dy);
    HeadMatrix dq = read(nullptr), dk = dq, own_dv = dq;
    HeadMatrix& dv = args.dv == args.dk ? dk : own_dv;
    for (int i = 0; i < shape.tokens; ++i) {
      const int64_t at = statistic_of(shape, index, i);
      for (int j = 0; j < shape.tokens; ++j) {
        const double p = std::exp(shape.scale() * q.dot(i, k, j) - args.log_sums[at]);
        const double ds = p * (dy.dot(i, v, j) - args.row_dots[at]);
        dq.add(i, shape.scale() * ds, k, j);
        dk.add(j, shape.scale() * ds, q, i);
        dv.add(j, p, dy, i);
      }
    }
    dq.write(args.dq);
    dk.write(args.dk);
    dv.write(args.dv);
  }
}

template <class Args>
bool mma_attends(const Device& device, const Args& args) {
  return mma::serves(device, args.shape);
}

template <class Args>
bool is_the_cpu(const Device& device, const Args& /*args*/) {
  return device.capability == 0;
}

template <int V>
struct RowDotsBody : RowDots {
  bool packable() const { return columns % V == 0; }
  void run(Device& device) const { for_each_warp(device, rows, *this); }

  DDPM_BOTH void operator()(const Warp& warp) const {
    const float total = warp.sum([&](int lane) {
      float sum = 0;
      for (int c = lane * V; c < columns; c += kWarp * V) {
        const int64_t at = warp.index * columns + c;
        const Pack<V> xs = load<V>(x, at), ys = load<V>(y, at);
        for (int i = 0; i < V; ++i) sum += xs[i] * ys[i];
      }
      return sum;
    });
    warp.each_lane([&](int lane) {
      if (lane == 0) out[warp.index] = total;
    });
  }
};

}  // namespace

constinit const Kernel<Attention> attention = {
    "attention",
    {{{"mma", mma::attention, mma_attends<Attention>},
      {"direct", attend_directly, is_the_cpu<Attention>}}}};
constinit const Kernel<AttentionBackward> attention_backward = {
    "attention_backward",
    {{{"mma", mma::attention_backward, mma_attends<AttentionBackward>},
      {"direct", attend_backward_directly, is_the_cpu<AttentionBackward>}}}};
constinit const Kernel<RowDots> row_dots = packed_kernel<RowDots, RowDotsBody>("row_dots");

}  // namespace ddpm::kernels
