// That `time_variants` finds a wrong variant, even where the step's own shapes would hide its
// fault.
#include <gmock/gmock.h>

#include "engine/adam.h"
#include "engine/profile.h"
#include "engine/storage.h"
#include "kernels/diffusion/eps_mse.h"
#include "kernels/diffusion/noise_add.h"
#include "kernels/diffusion/reverse_step.h"
#include "kernels/nn/attention.h"
#include "kernels/nn/group_norm.h"
#include "kernels/nn/layer_norm.h"
#include "kernels/optim/adam_ema.h"
#include "kernels/products/libraries.h"
#include "models/diffusion/objective.h"
#include "models/diffusion/sampler.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// Changes a launch's arguments before a right variant gets them. While it is null, nothing is
// planted.
template <class Args>
std::function<void(Args&)> mistake;

template <class Problem, class Operands>
void run_rightly(const Kernel<Call<Problem, Operands>>&, Device& device,
                 Call<Problem, Operands> call) {
  const auto planted = std::exchange(mistake<Call<Problem, Operands>>, nullptr);
  const auto plan = device.libraries().plan(call.problem);
  mistake<Call<Problem, Operands>> = planted;
  const Device::Memory workspace = device.allocate(plan->workspace_bytes());
  call.operands.workspace = workspace.get();
  plan->run(call.operands);
}

template <class Args>
void run_rightly(const Kernel<Args>& kernel, Device& device, const Args& args) {
  kernel.serving(device, args).at(0)->run(device, args);
}

class WrongVariants : public ::testing::Test {
 protected:
  // One square image whose sizes divide by 16, and no optional operand that can be left out.
  static Program plain_step() {
    return Program([] {
      Parameters parameters;
      const Conv2d conv(parameters, "conv", 16, 16);
      const GroupNorm norm(parameters, "norm", 16, 2);
      const Linear qkv(parameters, "qkv", 16, 48);
      parameters.initialize(0);
      const Adam adam(parameters);
      const Denoiser network = [&](const DenoiserInput& input) {
        const Tensor h = layer_norm(norm(conv2d(input.x, conv.weight, {})));
        return attention(linear(h, qkv.weight), 1);
      };
      Objective(Diffusion{})(network, {Tensor::randn({1, 4, 4, 16}, 0)}, {.batch = 1},
                             Randomness(0))
          .backward();
      adam.step();
    });
  }

  template <class Args>
  static void plant(const Kernel<Args>& kernel) {
    static const Kernel<Args>* planted_in = nullptr;
    if (std::exchange(planted_in, &kernel) != nullptr) return;
    register_variant(kernel, {"planted",
                              [](Device& device, const Args& args) {
                                Args changed = args;
                                mistake<Args>(changed);
                                run_rightly(*planted_in, device, changed);
                              },
                              [](const Device&, const Args&) { return mistake<Args> != nullptr; }});
  }

  // The variant with no mistake must pass, and each of the others fail.
  template <class Args>
  static void expect_found(const Kernel<Args>& kernel,
                           std::vector<std::function<void(std::type_identity_t<Args>&)>> mistakes) {
    plant(kernel);
    mistakes.insert(mistakes.begin(), [](Args&) {});
    for (size_t i = 0; i < mistakes.size(); ++i) {
      mistake<Args> = mistakes[i];
      Program step = plain_step();
      Sampler sampler([](const DenoiserInput& input) { return 0.5F * input.x; }, Diffusion(),
                      {4, 4, 16}, 1);
      sampler.restart(sampler.starting_point(0));
      const auto rows = time_variants(
          std::is_same_v<Args, kernels::ReverseStep> ? sampler.program() : step, {{kernel.name}});
      mistake<Args> = nullptr;
      ASSERT_THAT(rows, ::testing::Contains(::testing::Field(&VariantTime::variant, "planted")));
      for (const VariantTime& row : rows) {
        EXPECT_EQ(row.is_right, i == 0 || row.variant != "planted")
            << kernel.name << ", mistake " << i << ", " << row.variant << " " << row.failure;
        EXPECT_EQ(row.is_right, row.failure.empty());
      }
    }
  }

  const DeviceScope scope{open_device({.name = "cpu", .threads = 1})};
};

TEST_F(WrongVariants, OfConvolutionsAndProductsAreFound) {
  expect_found(
      kernels::conv_forward,
      {[](auto& c) { c.problem.bias = false; }, [](auto& c) { c.problem.residual = false; },
       [](auto& c) { std::swap(c.problem.shape.height, c.problem.shape.width); },
       [](auto& c) { c.problem.shape.batch = 1; },
       [](auto& c) { c.problem.shape.in_channels = lesser(c.problem.shape.in_channels, 128); },
       [](auto& c) {
         c.problem.shape.out_channels &= ~1;
         c.problem.shape.out_channels |= c.problem.shape.out_channels == 0;
       },
       [](auto& c) { std::swap(c.problem.shape.pad_before, c.problem.shape.pad_after); }});
  expect_found(kernels::matmul,
               {[](auto& c) { c.problem.bias = false; }, [](auto& c) { c.problem.addend = false; },
                [](auto& c) { c.problem.alpha = 1; }, [](auto& c) { c.problem.batch = 1; },
                [](auto& c) { c.problem.k = c.problem.k / 8 * 8; },
                [](auto& c) { c.problem.m = lesser<int64_t>(c.problem.m, 256); },
                [](auto& c) { c.problem.c.row_stride = c.problem.n; }});
}

TEST_F(WrongVariants, OfAttentionAreFound) {
  expect_found(kernels::attention,
               {[](auto& a) { a.shape.batch = 1; }, [](auto& a) { a.shape.heads = 1; },
                [](auto& a) { a.shape.tokens = a.shape.tokens / 16 * 16; }});
}

TEST_F(WrongVariants, OfNormsAreFound) {
  expect_found(kernels::group_norm,
               {[](auto& a) { a.shift = {}; }, [](auto& a) { a.scale = {}; },
                [](auto& a) { a.offset = {}; }, [](auto& a) { a.silu = false; },
                [](auto& a) { a.dropout = {}; }, [](auto& a) { a.epsilon = 1e-5F; },
                [](auto& a) { a.beta = a.gamma; }, [](auto& a) { a.shape.batch = 1; }});
  expect_found(kernels::group_norm_backward,
               {[](auto& a) { a.addends[0][1] = nullptr; },
                [](auto& a) { a.addends[1][0] = a.addends[1][1] = nullptr; },
                [](auto& a) { a.d_shift = {}; }, [](auto& a) { a.d_scale = {}; },
                [](auto& a) { a.mask = nullptr, a.dropout = {}; }});
  expect_found(kernels::layer_norm, {[](auto& a) { a.modulation.beta = nullptr; },
                                     [](auto& a) { a.modulation.scale = {}; }});
}

TEST_F(WrongVariants, OfDiffusionsKernelsAreFound) {
  expect_found(kernels::eps_mse,
               {[](auto& a) { a.weights = nullptr; }, [](auto& a) { a.batch = 1; },
                [](auto& a) { a.values = lesser(a.values, kernels::kLossChunk); },
                [](auto& a) { a.values = a.values / 8 * 8; }});
  expect_found(kernels::noise_add,
               {[](auto& a) { a.flip = false; }, [](auto& a) { a.label_dropout = 0; },
                [](auto& a) { a.chances = nullptr; }, [](auto& a) { a.first_stored = 0; },
                [](auto& a) { a.given_t = nullptr; }, [](auto& a) { a.x0 = nullptr; },
                [](auto& a) { std::swap(a.height, a.width); }});
  expect_found(kernels::reverse_step,
               {[](auto& a) { a.guidance = 1; }, [](auto& a) { a.clip = 0; },
                [](auto& a) { a.thresholds = nullptr; }, [](auto& a) { a.previous_x0 = a.x; },
                [](auto& a) { a.known = a.mask; }, [](auto& a) { a.known_stride = 0; }});
}

TEST_F(WrongVariants, OfTheOptimiserAreFound) {
  expect_found(kernels::adam_ema,
               {[](auto& a) { a.weight_decay = 0; }, [](auto& a) { a.roles = nullptr; },
                [](auto& a) { a.epsilon = 0; }, [](auto& a) { a.muon_ratio = 1; },
                [](auto& a) { a.count = lesser<int64_t>(a.count, 4096); }});
}

}  // namespace
}  // namespace ddpm::test
