// Differentiable operations. Images are [batch, height, width, channels].
//
// Activations are f32, bf16 or f16, and a result has its first operand's type. Weights are always
// f32; an op on 16-bit activations reads their rounded copy.
#pragma once

#include <utility>

#include "engine/tensor.h"
#include "kernels/products/variants.h"

namespace ddpm {

// Element by element, on equal shapes and types: `broadcast` and `cast` make them so.
Tensor operator+(const Tensor& x, const Tensor& y);
Tensor operator-(const Tensor& x, const Tensor& y);
Tensor operator*(const Tensor& x, const Tensor& y);
Tensor operator*(float factor, const Tensor& x);
Tensor operator+(const Tensor& x, float constant);
Tensor silu(const Tensor& x);
// x·Φ(x), and its approximation with tanh.
Tensor gelu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);
// Returns x itself if it already has that type.
Tensor cast(const Tensor& x, DType type);

// Reductions over all elements, as an f32 scalar.
Tensor sum(const Tensor& x);
Tensor mean(const Tensor& x);

// These ops copy their data. A negative axis counts from the last.
Tensor transpose(const Tensor& x, int axis, int other_axis);
Tensor slice(const Tensor& x, int axis, int64_t first, int64_t length);
Tensor concatenate(const std::vector<Tensor>& parts, int axis);
// By NumPy's rule: the last axes are lined up, and those that are missing or 1 long are repeated.
Tensor broadcast(const Tensor& x, const Shape& shape);

// Images to [batch, tokens, patch·patch·channels], and back. The patches go row by row, and each is
// laid out as a small image.
Tensor patchify(const Tensor& images, int patch);
Tensor unpatchify(const Tensor& tokens, int patch, int64_t height, int64_t width);

// [m, k] · [k, n]
Tensor matmul(const Tensor& a, const Tensor& b);

// One tensor, or two that count as concatenated along their last axis without being copied.
struct Joined {
  Joined(Tensor only) : first(std::move(only)) {}  // NOLINT(google-explicit-constructor)
  Joined(Tensor left, Tensor right) : first(std::move(left)), second(std::move(right)) {}

  Tensor first, second;
};

// x·weightᵀ + bias + residual, along the last axis. The weight is [out, in] or, for a 1×1
// convolution, [out, 1, 1, in]. Bias and residual are optional.
Tensor linear(const Joined& x, const Tensor& weight, const Tensor& bias = {},
              const Tensor& residual = {});

struct ConvOptions {
  int stride = 1;
  int pad_before = 1, pad_after = 1;  // zeros above and left; below and right
  Tensor residual = {};               // added to the result
};
// The weight is [out, kernel, kernel, in]. The bias is optional.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});

// Nearest neighbour ×2, and the mean of 2×2 pixels.
Tensor upsample(const Tensor& x);
Tensor average_pool(const Tensor& x);
// conv2d(upsample(x), …) with a 3×3 weight, which a GPU computes without storing upsample(x).
Tensor upsample_conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias);

// softmax(q·kᵀ/√d)·v. `qkv` is [batch, tokens…, 3·channels]: q, k and v side by side, each the
// channels of one head after another.
Tensor attention(const Tensor& qkv, int heads);

// [sin(p·f), cos(p·f)] for i32 or f32 positions p, with
// f_i = 10000^(−i / (width/2 − frequency_shift)).
Tensor sinusoidal(const Tensor& positions, int width, float frequency_shift = 0,
                  bool cosines_first = false);
// The table's rows at i32 indices. An index outside the table gives NaN.
Tensor embedding(const Tensor& table, const Tensor& indices);

// Where an op's random numbers come from. They depend on the seed, the clock's step, the stream
// and each image's index in the global batch, and on nothing else.
class Randomness {
 public:
  // Absent, for ops that should use no random numbers.
  Randomness() = default;
  explicit Randomness(uint64_t seed);

  explicit operator bool() const { return static_cast<bool>(clock_); }
  // Sets the clock, which all copies share. It lives on the device, so a recorded program sees it.
  void set_clock(uint32_t step, uint32_t first_image = 0) const;
  // Moves the clock to the next step. This is a launch, so a Program that ends with it gets fresh
  // numbers in every run. Call it after `backward`, which may regenerate dropout's masks.
  void tick() const;
  // Reserves `streams` streams for one op, so that the next op gets different numbers.
  Randomness take(uint32_t streams = 1);
  // A copy for a batch whose first image lies `images` further on in the global batch.
  Randomness skip_images(uint32_t images) const;

 private:
  friend struct RandomnessInternals;

  uint64_t seed_ = 0;
  Tensor clock_;
  uint32_t stream_ = 0, image_offset_ = 0;
};

// Columns of an f32 matrix with a row for each image: from `first`, as many as the op needs.
struct Columns {
  Tensor matrix = {};
  int64_t first = 0;
};

// y = dropout(SiLU(GroupNorm(x + shift)·(1 + scale) + offset)), each part optional.
struct GroupNormOptions {
  Columns shift = Columns(), scale = Columns(), offset = Columns();
  bool silu = false;
  float dropout = 0;
  Randomness randomness = {};  // absent: no dropout, as when sampling
};
Tensor group_norm(const Joined& x, const Tensor& gamma, const Tensor& beta, int groups,
                  float epsilon, const GroupNormOptions& options = {});

// y = (γ·x̂ + β)·(1 + scale) + offset, where x̂ has mean 0 and variance 1 along the last axis of
// [batch, tokens…, channels]. Scale and offset differ from image to image. Each part is optional.
struct LayerNormOptions {
  Columns scale = Columns(), offset = Columns();
  float epsilon = 1e-6F;
};
Tensor layer_norm(const Tensor& x, const LayerNormOptions& options = {});
Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta,
                  const LayerNormOptions& options = {});

// x + gate·branch, on [batch, tokens…, channels], with a gate for each image and channel.
Tensor gated_residual(const Tensor& x, const Tensor& branch, const Columns& gate);

}  // namespace ddpm
