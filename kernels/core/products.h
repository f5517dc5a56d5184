// The arguments of convolutions and matrix products. kernels/products/variants.h has the kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/core/kernel.h"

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
  data_gradient,    // dx from dy and w, plus the optional bias[c]
  weight_gradient,  // dw from dy and x
};

// Every operand has the one `type`. The result is overwritten.
struct ConvProblem {
  ConvShape shape;
  ConvPass pass;
  DType type;
  bool bias = false;
  bool residual = false;
  // A hint, which a variant may ignore: each pixel of x is one of a square of four equal ones.
  bool x_is_upsampled = false;

  double flops() const { return shape.flops(); }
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
  const void* packed = nullptr;  // see `Plan::pack`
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
  // Above 0, a is two matrices side by side. `a` has this many columns, and `a_right` has the rest,
  // with no gap between its rows. Neither is transposed, and the batch is 1.
  int64_t join = 0;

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
  const void* a_right = nullptr;
  const void* packed = nullptr;  // see `Plan::pack`
};

// What a variant is given. `serves` and `offer` get no addresses.
template <class ItsProblem, class ItsOperands>
struct Call {
  using Operands = ItsOperands;
  ItsProblem problem;
  Operands operands = {};
};
using ConvCall = Call<ConvProblem, ConvOperands>;
using MatmulCall = Call<MatmulProblem, MatmulOperands>;

// The rest is for a variant that plans ahead.

// Deterministic: the same operands give the same bits. On a GPU, `run` only queues work on the
// current stream, so that it can be captured.
template <class Operands>
class Plan {
 public:
  virtual ~Plan() = default;
  virtual size_t workspace_bytes() const = 0;
  virtual void run(const Operands& operands) const = 0;
  // For the listing: its kernels and library calls, and what it moves beyond each operand once.
  virtual int launches() const { return 1; }
  virtual double extra_bytes() const { return 0; }

  // A plan that rearranges its weights (`second`, or `b`) may offer to do that ahead, into this
  // many bytes. `run` then gets them as `packed`, in place of the weights, and gives the same bits.
  virtual size_t packed_bytes() const { return 0; }
  virtual void pack(const void* /*weights*/, void* /*packed*/) const {}
};
using ConvPlan = Plan<ConvOperands>;
using MatmulPlan = Plan<MatmulOperands>;

template <class Operands>
using PlanPointer = std::shared_ptr<const Plan<Operands>>;

template <class Operands>
struct Candidate {
  // The algorithm and all its settings, on one line. This is what a stored choice holds.
  std::string name;
  // Throws Error when the library refuses after all.
  std::function<PlanPointer<Operands>()> build;
};

template <class Operands>
struct CandidateGroup {
  std::function<std::vector<Candidate<Operands>>()> list;  // the most promising first
  int wanted;                                              // how many of them are worth timing
  bool last_resort = false;  // only for when no earlier group gave a plan
};

template <class Operands>
using Candidates = std::vector<CandidateGroup<Operands>>;

template <class Args>
struct Offer {
  Candidates<typename Args::Operands> groups;

  // Candidates that are all worth timing.
  static Offer of(std::vector<Candidate<typename Args::Operands>> all) {
    const auto count = static_cast<int>(all.size());
    return {{{[all = std::move(all)] { return all; }, count}}};
  }
};

}  // namespace ddpm
