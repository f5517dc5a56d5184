// Convolutions and matrix products, the work that vendor libraries do: cuDNN and cuBLASLt on a
// GPU, BLAS and Winograd's algorithm on the CPU. A plan is chosen once and run many times.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "kernels/core/dtype.h"

namespace ddpm {

// y[n, i, j, k] = Σ w[k, r, s, c] · x[n, i·stride + r − pad_before, j·stride + s − pad_before, c]
struct ConvShape {
  int batch, height, width;  // of x
  int in_channels, out_channels;
  int kernel, stride;
  int pad_before, pad_after;  // above and left; below and right

  int out_height() const { return (height + pad_before + pad_after - kernel) / stride + 1; }
  int out_width() const { return (width + pad_before + pad_after - kernel) / stride + 1; }
  double flops() const {
    return 2.0 * batch * out_height() * out_width() * out_channels * kernel * kernel * in_channels;
  }
  bool operator==(const ConvShape&) const = default;
};

enum class ConvPass {
  forward,          // y  from x and w, plus the optional bias[k] and residual (shaped as y)
  data_gradient,    // dx from dy and w
  weight_gradient,  // dw from dy and x
};

// Every operand has the one `type`. The result is overwritten.
struct ConvProblem {
  ConvShape shape;
  ConvPass pass;
  DType type;
  bool bias = false;
  bool residual = false;

  // Names the problem in listings and in stored plan choices.
  std::string key() const;
};

// Each pointer is 16-byte aligned, the workspace 256-byte aligned.
struct ConvOperands {
  const void* first;   // forward: x    data_gradient: dy    weight_gradient: dy
  const void* second;  // forward: w    data_gradient: w     weight_gradient: x
  void* result;
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* workspace = nullptr;
};

// A row-major matrix, or a batch of them. Strides count elements.
struct MatrixLayout {
  int64_t row_stride;        // between the rows as stored
  int64_t batch_stride = 0;  // 0: every product of the batch reads the same matrix
  bool transposed = false;   // the product uses the transpose of what is stored
};

// c[m × n] = alpha · a[m × k] · b[k × n] + bias[n] + addend[m × n]
// a and b have `input_type`. c, bias and addend have `output_type`, which is the same or f32.
// The addend has c's layout and may be c itself. c is never transposed. Sums are kept in fp32.
struct MatmulProblem {
  int64_t m, n, k;
  int64_t batch = 1;
  MatrixLayout a, b, c;
  DType input_type, output_type;
  float alpha = 1;
  bool bias = false;
  bool addend = false;
  int alignment = 16;  // bytes, a power of two up to 256, that divides every operand's address

  double flops() const { return 2.0 * batch * m * n * k; }
  std::string key() const;
};

struct MatmulOperands {
  const void* a;
  const void* b;
  void* c;
  const void* bias = nullptr;
  const void* addend = nullptr;
  void* workspace = nullptr;
};

// Deterministic: the same operands give the same bits. On a GPU, `run` only queues work on the
// current lane, so that it can be captured.
template <class Operands>
class Plan {
 public:
  virtual ~Plan() = default;
  virtual size_t workspace_bytes() const = 0;
  virtual void run(const Operands& operands) const = 0;
};
using ConvPlan = Plan<ConvOperands>;
using MatmulPlan = Plan<MatmulOperands>;

// Which algorithm was taken for each problem. Keys name the card, the libraries' versions and
// the precision too, so that choices made elsewhere are simply not found.
using PlanChoices = std::map<std::string, std::string>;

class Libraries {
 public:
  virtual ~Libraries() = default;

  // Planning may time candidates on scratch memory of its own. Equal problems share one plan.
  virtual std::shared_ptr<const ConvPlan> plan(const ConvProblem& problem) = 0;
  virtual std::shared_ptr<const MatmulPlan> plan(const MatmulProblem& problem) = 0;

  // Timing can pick another algorithm, with other rounding, on another day. A checkpoint stores
  // `choices()`, and a resumed run passes them to `prefer` before it plans.
  virtual PlanChoices choices() const = 0;
  virtual void prefer(const PlanChoices& choices) = 0;
};

}  // namespace ddpm
