// Launches that several ops share. None of them touches the autograd graph's structure.
#pragma once

#include "engine/autograd/node.h"
#include "engine/ops.h"
#include "engine/program.h"
#include "kernels/core/libraries.h"

namespace ddpm {

// a·x + b·y + c
struct Combination {
  Tensor x = {}, y = {};
  float a = 1, b = 1, c = 0;
};
void launch_combine(const Tensor& out, const Combination& terms, Lane lane = Lane::main);

// out[…, c] = x[…, c] + row[c], where x is optional.
void launch_add_row(const Tensor& out, const Tensor& x, const Tensor& row);

// Sums x, seen as rows of `columns`, into `out`; or into `out` and `right_half`, half each.
void launch_column_sums(const Tensor& x, int64_t columns, float scale, const GradientTarget& out,
                        const GradientTarget& right_half, Lane lane);

void add_bias_gradient(const Tensor& bias, const Gradient& dy);

// A matrix inside a tensor.
struct Matrix {
  Tensor tensor;
  MatrixLayout layout;
  int64_t first = 0;  // element

  Matrix transposed() const {
    return {tensor, {layout.row_stride, layout.batch_stride, !layout.transposed}, first};
  }
};

// c[m × n] = alpha·a[m × k]·b[k × n] + bias + addend
struct Product {
  int64_t m, n, k;
  Matrix a, b, c;
  int64_t batch = 1;
  float alpha = 1;
  Tensor bias = {};
  Tensor addend = {};  // laid out as c's tensor
  Lane lane = Lane::main;
};
void launch_product(const Product& product);

// Absent for 0 bytes.
Tensor workspace_of(size_t bytes);

// Throws unless the tensor is there and f32 or bf16.
void require_real(const char* op, const Tensor& tensor);
// Throws unless the optional tensor is f32 of this shape.
void require_weight(const char* op, const Tensor& weight, const Shape& shape);
// Throws unless the optional tensor has the shape and type of `like`.
void require_alike(const char* op, const Tensor& tensor, const Tensor& like);
// Checks that the two parts fit together, and returns the length of their joint last axis.
int64_t joined_width(const char* op, const Joined& x);

Shape with_last_axis(Shape shape, int64_t length);

}  // namespace ddpm
