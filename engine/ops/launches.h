// Launches that several ops share. None of them touches the autograd graph's structure.
#pragma once

#include "engine/autograd/node.h"
#include "engine/ops.h"
#include "engine/ops/sums.h"
#include "engine/program/combine.h"
#include "engine/program/loop_invariants.h"
#include "engine/program/recording.h"
#include "kernels/products/cases.h"
#include "kernels/products/libraries.h"

namespace ddpm {

// out[…, c] = x[…, c] + row[c], where x is optional.
void launch_add_row(const Tensor& out, const Tensor& x, const Tensor& row);

// Null stays null, as every address is while a launch only declares its operands.
template <class Void>
Void* advanced(Void* address, size_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return address ? static_cast<Byte*>(address) + bytes : address;
}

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
  StreamId stream = StreamId::main;
  Tensor a_right = {};         // the last columns of a, if they are a tensor of their own
  bool b_is_a_weight = false;  // and the whole of its tensor
};
void launch_product(const Product& product);

// Absent for 0 bytes.
Tensor workspace_of(size_t bytes);

// In a loop that hoists it, a launch of its own packs the weights. Absent otherwise.
template <class PlanOperands>
Tensor packed_weights(const PlanPointer<PlanOperands>& plan, const Tensor& weights) {
  const size_t bytes = current_device()->tuning.packs_weights ? plan->packed_bytes() : 0;
  if (bytes == 0 || !take_room_in_loop(bytes)) return {};
  Tensor packed = workspace_of(bytes);
  submit({LaunchInfo{.name = "pack_weights"}, [=](Operands& use) -> Launch::Work {
            return [plan, from = use.read(weights).data, to = use.write(packed).data](Device&) {
              plan->pack(from, to);
            };
          }});
  return packed;
}

// Chooses the variant of a convolution or a product, and submits it. `operands(use, second)` gives
// all but the workspace and the packed weights. `second` is the second factor, unless it is packed.
template <class Problem, class Bind>
void launch_planned(const Problem& problem, StreamId stream, Tensor second, bool is_weight,
                    Bind operands) {
  Device& device = *current_device();
  const auto choice = device.libraries().choose(problem);
  const auto work = std::make_shared<Case>(case_of(device, problem));
  work->chosen = choice.variant;
  const size_t reserved = device.libraries().assumes_most_memory ? work->workspace_limit : 0;
  const Tensor workspace = workspace_of(greater(choice.plan->workspace_bytes(), reserved));
  const Tensor packed = is_weight ? packed_weights(choice.plan, second) : Tensor{};
  if (packed) second = {};
  const auto bind = [=, plan = choice.plan](Operands& use) -> Launch::Work {
    auto bound = operands(use, second);
    bound.packed = use.read(packed).data;
    bound.workspace = use.scratch(workspace);
    return [plan, bound](Device&) { plan->run(bound); };
  };
  submit({LaunchInfo{.name = work->kernel,
                     .variant = choice.variant,
                     .variants = work->variant_names(),
                     .shapes = work->shapes,
                     .stream = stream,
                     .flops = work->flops,
                     .bytes = choice.plan->extra_bytes(),
                     .count = choice.plan->launches(),
                     .cases = {work},
                     .uses_dependent_launch = choice.uses_dependent_launch},
          bind});
}

// Throws unless the tensor is there and of a float type.
void require_real(const char* op, const Tensor& tensor);
// Throws unless the optional tensor is f32 of this shape.
void require_weight(const char* op, const Tensor& weight, const Shape& shape);
// Throws unless the optional tensor has the shape and type of `like`.
void require_alike(const char* op, const Tensor& tensor, const Tensor& like);
// Checks that the two parts fit together, and returns the length of their joint last axis.
int64_t joined_width(const char* op, const Joined& x);

Shape with_last_axis(Shape shape, int64_t length);

}  // namespace ddpm
