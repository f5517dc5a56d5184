#include "kernels/products/variants.h"

#include "kernels/core/problems.h"
#include "kernels/cpu/im2col.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/panel_product.h"
#include "kernels/cpu/winograd/winograd.h"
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

constexpr Variant<ConvCall> kWinogradVariant = {
    .name = "winograd",
    .serves =
        [](const Device& device, const ConvCall& call) {
          return on_the_cpu(device, call) && cpu::winograd_serves(call.problem.shape);
        },
    .offer =
        [](Device& device, const ConvCall& call) {
          return only<ConvCall>(
              call.problem.pass == ConvPass::weight_gradient
                  ? cpu::plan_winograd_weight_gradient(call.problem, device.threads)
                  : cpu::plan_winograd_filtering(call.problem, device.threads));
        }};

constexpr Variant<ConvCall> kIm2colVariant = {
    .name = "im2col",
    .serves = on_the_cpu<ConvCall>,
    .offer =
        [](Device& device, const ConvCall& call) {
          return only<ConvCall>(cpu::plan_im2col(call.problem, device.threads));
        },
    .is_library = true};

constexpr Variant<MatmulCall> kPanelsVariant = {
    .name = "panels",
    .serves =
        [](const Device& device, const MatmulCall& call) {
          return on_the_cpu(device, call) && cpu::panels_serve(call.problem);
        },
    .offer =
        [](Device& device, const MatmulCall& call) {
          return only<MatmulCall>(cpu::plan_panels(call.problem, device.threads));
        }};

constexpr Variant<MatmulCall> kBlasVariant = {
    .name = "blas",
    .serves = on_the_cpu<MatmulCall>,
    .offer =
        [](Device& device, const MatmulCall& call) {
          return only<MatmulCall>(cpu::plan_matmul(call.problem, device.threads));
        },
    .is_library = true};

constexpr Kernel<ConvCall> convolution_pass(const char* name) {
  return {name,
          {{kPatchesVariant, vendor_variant<ConvCall>("cudnn"), kMmaVariant<ConvCall>,
            kWinogradVariant, kIm2colVariant, kPartsVariant<ConvCall>}}};
}

}  // namespace

namespace kernels {

constexpr Kernel<ConvCall> conv_forward = convolution_pass("conv_forward");
constexpr Kernel<ConvCall> conv_data_gradient = convolution_pass("conv_data_gradient");
constexpr Kernel<ConvCall> conv_weight_gradient = convolution_pass("conv_weight_gradient");
constexpr Kernel<MatmulCall> matmul = {
    "matmul",
    {{vendor_variant<MatmulCall>("cublaslt"), kMmaVariant<MatmulCall>, kPanelsVariant, kBlasVariant,
      kPartsVariant<MatmulCall>}}};

}  // namespace kernels

const Kernel<ConvCall>& kernel_of(const ConvProblem& problem) {
  if (problem.pass == ConvPass::forward) return kernels::conv_forward;
  return problem.pass == ConvPass::data_gradient ? kernels::conv_data_gradient
                                                 : kernels::conv_weight_gradient;
}

const Kernel<MatmulCall>& kernel_of(const MatmulProblem& /*problem*/) { return kernels::matmul; }

}  // namespace ddpm
