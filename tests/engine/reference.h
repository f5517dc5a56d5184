// The ops as their formulas read, in float64. Nothing here shares code with the engine.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace ddpm::test::naive {

struct Array {
  std::vector<int64_t> shape;
  std::vector<double> values;

  Array() = default;
  explicit Array(std::vector<int64_t> sides)
      : shape(std::move(sides)),
        values(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{})) {}

  bool absent() const { return values.empty(); }
  int64_t count() const { return std::ssize(values); }
  int64_t columns() const { return shape.back(); }
  int64_t rows() const { return count() / columns(); }
  Array with_columns(int64_t columns) const {
    std::vector<int64_t> sides = shape;
    sides.back() = columns;
    return Array(sides);
  }

  double& operator()(int64_t row, int64_t column) { return values[row * columns() + column]; }
  double operator()(int64_t row, int64_t column) const { return values[row * columns() + column]; }
  // Of an array with four axes.
  int64_t row(int64_t n, int64_t i, int64_t j) const { return (n * shape[1] + i) * shape[2] + j; }
};

template <class Function>
Array map(Array x, Function function) {
  for (double& value : x.values) value = function(value);
  return x;
}

template <class Function>
Array zip(Array x, const Array& y, Function function) {
  for (int64_t i = 0; i < x.count(); ++i) x.values[i] = function(x.values[i], y.values[i]);
  return x;
}

inline Array add(const Array& x, const Array& y) { return zip(x, y, std::plus{}); }
inline Array multiply(const Array& x, const Array& y) { return zip(x, y, std::multiplies{}); }
inline double silu(double x) { return x / (1 + std::exp(-x)); }

inline Array sum(const Array& x, double divisor = 1) {
  Array total(std::vector<int64_t>{});
  total.values[0] = std::accumulate(x.values.begin(), x.values.end(), 0.0) / divisor;
  return total;
}

inline Array join(const Array& left, const Array& right) {
  if (right.absent()) return left;
  Array y = left.with_columns(left.columns() + right.columns());
  for (int64_t r = 0; r < y.rows(); ++r) {
    for (int64_t c = 0; c < y.columns(); ++c) {
      y(r, c) = c < left.columns() ? left(r, c) : right(r, c - left.columns());
    }
  }
  return y;
}

inline Array matmul(const Array& a, const Array& b) {
  Array y = a.with_columns(b.columns());
  for (int64_t r = 0; r < y.rows(); ++r) {
    for (int64_t c = 0; c < y.columns(); ++c) {
      for (int64_t k = 0; k < a.columns(); ++k) y(r, c) += a(r, k) * b(k, c);
    }
  }
  return y;
}

inline Array linear(const Array& x, const Array& weight, const Array& bias = {}) {
  Array y = x.with_columns(weight.rows());
  for (int64_t r = 0; r < y.rows(); ++r) {
    for (int64_t c = 0; c < y.columns(); ++c) {
      y(r, c) = bias.absent() ? 0 : bias.values[c];
      for (int64_t k = 0; k < x.columns(); ++k) y(r, c) += x(r, k) * weight(c, k);
    }
  }
  return y;
}

// Calls `visit(n, i, j)` for every pixel of a batch of images.
template <class Visit>
void each_pixel(const Array& images, Visit visit) {
  for (int64_t n = 0; n < images.shape[0]; ++n) {
    for (int64_t i = 0; i < images.shape[1]; ++i) {
      for (int64_t j = 0; j < images.shape[2]; ++j) visit(n, i, j);
    }
  }
}

inline Array conv2d(const Array& x, const Array& weight, const Array& bias, int stride = 1,
                    int before = 1, int after = 1) {
  const int64_t kernel = weight.shape[1];
  const auto side = [&](int axis) {
    return (x.shape[axis] + before + after - kernel) / stride + 1;
  };
  Array y({x.shape[0], side(1), side(2), weight.shape[0]});
  each_pixel(y, [&](int64_t n, int64_t i, int64_t j) {
    for (int64_t k = 0; k < y.columns(); ++k) {
      double total = bias.absent() ? 0 : bias.values[k];
      for (int64_t r = 0; r < kernel; ++r) {
        for (int64_t s = 0; s < kernel; ++s) {
          const int64_t u = i * stride + r - before, v = j * stride + s - before;
          if (u < 0 || v < 0 || u >= x.shape[1] || v >= x.shape[2]) continue;
          for (int64_t c = 0; c < x.columns(); ++c) {
            total += weight(weight.row(k, r, s), c) * x(x.row(n, u, v), c);
          }
        }
      }
      y(y.row(n, i, j), k) = total;
    }
  });
  return y;
}

inline Array upsample(const Array& x) {
  Array y({x.shape[0], 2 * x.shape[1], 2 * x.shape[2], x.columns()});
  each_pixel(y, [&](int64_t n, int64_t i, int64_t j) {
    for (int64_t c = 0; c < y.columns(); ++c) y(y.row(n, i, j), c) = x(x.row(n, i / 2, j / 2), c);
  });
  return y;
}

inline Array average_pool(const Array& x) {
  Array y({x.shape[0], x.shape[1] / 2, x.shape[2] / 2, x.columns()});
  each_pixel(x, [&](int64_t n, int64_t i, int64_t j) {
    for (int64_t c = 0; c < y.columns(); ++c) {
      y(y.row(n, i / 2, j / 2), c) += x(x.row(n, i, j), c) / 4;
    }
  });
  return y;
}

inline Array attention(const Array& qkv, int heads) {
  const int64_t channels = qkv.columns() / 3, width = channels / heads;
  const int64_t tokens = qkv.rows() / qkv.shape[0];
  Array y = qkv.with_columns(channels);
  for (int64_t query = 0; query < y.rows(); ++query) {
    const int64_t first_key = query / tokens * tokens;
    for (int64_t first = 0; first < channels; first += width) {
      double total = 0;
      for (int64_t key = first_key; key < first_key + tokens; ++key) {
        double score = 0;
        for (int64_t c = first; c < first + width; ++c) {
          score += qkv(query, c) * qkv(key, channels + c);
        }
        const double power = std::exp(score / std::sqrt(width));
        total += power;
        for (int64_t c = first; c < first + width; ++c) {
          y(query, c) += power * qkv(key, 2 * channels + c);
        }
      }
      for (int64_t c = first; c < first + width; ++c) y(query, c) /= total;
    }
  }
  return y;
}

// x[n, …, c] becomes function(x[n, …, c], matrix[n, first + c]).
template <class Function>
Array per_image(Array x, const Array& matrix, int64_t first, Function function) {
  const int64_t pixels = x.rows() / x.shape[0];
  for (int64_t r = 0; r < x.rows(); ++r) {
    for (int64_t c = 0; c < x.columns(); ++c) {
      x(r, c) = function(x(r, c), matrix(r / pixels, first + c));
    }
  }
  return x;
}

inline Array group_norm(Array x, const Array& gamma, const Array& beta, int groups,
                        double epsilon) {
  const int64_t pixels = x.rows() / x.shape[0], width = x.columns() / groups;
  for (int64_t top = 0; top < x.rows(); top += pixels) {
    for (int64_t left = 0; left < x.columns(); left += width) {
      const auto each = [&](auto visit) {
        for (int64_t r = top; r < top + pixels; ++r) {
          for (int64_t c = left; c < left + width; ++c) visit(x(r, c), c);
        }
      };
      double mean = 0, variance = 0;
      each([&](double value, int64_t) { mean += value; });
      mean /= pixels * width;
      each([&](double value, int64_t) { variance += (value - mean) * (value - mean); });
      const double sigma = std::sqrt(variance / (pixels * width) + epsilon);
      each([&](double& value, int64_t c) {
        value = gamma.values[c] * (value - mean) / sigma + beta.values[c];
      });
    }
  }
  return x;
}

}  // namespace ddpm::test::naive
