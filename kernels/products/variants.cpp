#include "kernels/products/variants.h"

#include "kernels/core/problems.h"
#include "kernels/cpu/im2col.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/plans/plans.h"
#include "kernels/mma/mma.h"
#include "kernels/products/libraries.h"
#include "kernels/products/parts.h"
#include "kernels/products/patches.h"

namespace ddpm {
namespace {

bool needs_parts(const ConvProblem& problem) {
  return problem.pass == ConvPass::data_gradient && problem.bias;
}
bool needs_parts(const MatmulProblem& problem) { return problem.join > 0; }

template <class Args>
Offer<Args> only(const PlanPointer<typename Args::Operands>& plan) {
  return Offer<Args>::of({{"", [plan] { return plan; }}});
}

template <class Args>
bool on_the_cpu(const Device& device, const Args& call) {
  return device.capability == 0 && !needs_parts(call.problem);
}

template <class Args>
constexpr Variant<Args> vendor_variant(const char* name) {
  return {.name = name,
          .serves =
              [](const Device& device, const Args& call) {
                return device.capability > 0 && !needs_parts(call.problem);
              },
          .offer =
              [](Device& device, const Args& call) {
                return Offer<Args>{device.libraries().vendor_candidates(call.problem)};
              },
          .is_library = true};
}

template <class Args>
constexpr Variant<Args> kMmaVariant = {.name = "mma", .serves = mma::serves, .offer = mma::offer};

template <class Args>
constexpr Variant<Args> kPartsVariant = {
    .name = "parts",
    .serves = [](const Device&, const Args& call) { return needs_parts(call.problem); },
    .offer =
        [](Device& device, const Args& call) {
          return Offer<Args>::of(
              {{"parts", [&device, call] { return plan_in_parts(device, call.problem); }}});
        },
    .is_library = true};

constexpr Variant<ConvCall> kPatchesVariant = {
    .name = "patches", .serves = patches_serve, .offer = [](Device& device, const ConvCall& call) {
      return Offer<ConvCall>::of(
          {{"", [&device, call] { return plan_with_patches(device, call.problem); }}});
    }};

template <class Args, auto kPlan>
Offer<Args> cpu_offer(Device& device, const Args& call) {
  return only<Args>(kPlan(call.problem, device.threads));
}

bool winograd_serves(const Device& device, const ConvCall& call) {
  return on_the_cpu(device, call) && cpu::winograd_serves(call.problem.shape);
}
// With few channels, as where a network meets its images, the transforms take the time, and short
// sums do not average out their rounding.
bool winograd_serves_in_bf16(const Device& device, const ConvCall& call) {
  const ConvShape& shape = call.problem.shape;
  return winograd_serves(device, call) && call.problem.type == DType::bf16 &&
         lesser(shape.in_channels, shape.out_channels) >= 16 && cpu::has_fast_bf16();
}

bool panels_serve(const Device& device, const MatmulCall& /*call*/) {
  return device.capability == 0;
}
bool panels_serve_in_bf16(const Device& device, const MatmulCall& call) {
  return panels_serve(device, call) && call.problem.input_type == DType::bf16 &&
         cpu::has_fast_bf16();
}

constexpr Kernel<ConvCall> convolution_pass(const char* name) {
  return {name,
          {{kPatchesVariant,
            vendor_variant<ConvCall>("cudnn"),
            kMmaVariant<ConvCall>,
            {.name = "winograd_bf16",
             .serves = winograd_serves_in_bf16,
             .offer = cpu_offer<ConvCall, cpu::plan_winograd_in_bf16>,
             .rounds_factors = true},
            {.name = "winograd",
             .serves = winograd_serves,
             .offer = cpu_offer<ConvCall, cpu::plan_winograd>},
            {.name = "im2col",
             .serves = on_the_cpu<ConvCall>,
             .offer = cpu_offer<ConvCall, cpu::plan_im2col>,
             .is_library = true},
            kPartsVariant<ConvCall>}}};
}

}  // namespace

namespace kernels {

constexpr Kernel<ConvCall> conv_forward = convolution_pass("conv_forward");
constexpr Kernel<ConvCall> conv_data_gradient = convolution_pass("conv_data_gradient");
constexpr Kernel<ConvCall> conv_weight_gradient = convolution_pass("conv_weight_gradient");
constexpr Kernel<MatmulCall> matmul = {
    "matmul",
    {{vendor_variant<MatmulCall>("cublaslt"),
      kMmaVariant<MatmulCall>,
      {.name = "panels_bf16",
       .serves = panels_serve_in_bf16,
       .offer = cpu_offer<MatmulCall, cpu::plan_panels_in_bf16>},
      {.name = "panels", .serves = panels_serve, .offer = cpu_offer<MatmulCall, cpu::plan_panels>},
      {.name = "blas",
       .serves = on_the_cpu<MatmulCall>,
       .offer = cpu_offer<MatmulCall, cpu::plan_matmul>,
       .is_library = true},
      kPartsVariant<MatmulCall>}}};

}  // namespace kernels

const Kernel<ConvCall>& kernel_of(const ConvProblem& problem) {
  if (problem.pass == ConvPass::forward) return kernels::conv_forward;
  return problem.pass == ConvPass::data_gradient ? kernels::conv_data_gradient
                                                 : kernels::conv_weight_gradient;
}

const Kernel<MatmulCall>& kernel_of(const MatmulProblem& /*problem*/) { return kernels::matmul; }

}  // namespace ddpm
