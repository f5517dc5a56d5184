#include "models/autoencoder/coder.h"

#include <algorithm>
#include <cmath>

#include "engine/autograd.h"
#include "engine/data/parallel.h"
#include "kernels/core/option_name.h"
#include "models/autoencoder/network.h"

namespace ddpm {
namespace {

// Where the tiles along one side start. They overlap by at least a quarter.
std::vector<int> tile_starts(int side, int tile) {
  std::vector<int> starts;
  for (int start = 0; start + tile < side; start += std::max(tile * 3 / 4, 1))
    starts.push_back(start);
  starts.push_back(side - tile);
  return starts;
}

// A pixel counts for less the nearer it lies to its tile's edge, where it has seen least.
float blend_weight(int64_t place, int64_t tile) {
  return static_cast<float>(std::min({place + 1, tile - place, tile / 4 + 1}));
}

}  // namespace

Coder::Coder(std::shared_ptr<const Autoencoder> autoencoder, Direction direction,
             ImageShape picture, int64_t most_images, int longest_whole_side)
    : autoencoder_(std::move(autoencoder)), encodes_(direction == Direction::encode) {
  const AutoencoderConfig& config = autoencoder_->config();
  latent_ = tile_ = config.latent_shape(picture);
  const int longest = longest_whole_side / config.downscale();
  if (tile_.height > longest) tile_.height = longest / 2;
  if (tile_.width > longest) tile_.width = longest / 2;

  // It does not depend on the free memory, so that the same pictures give the same bits.
  const ImageShape whole = config.picture_shape(tile_), in = encodes_ ? whole : tile_;
  const int64_t pixels_at_once = current_device()->tuning.for_gpu ? 1 << 19 : 1 << 15;
  const int64_t batch = std::clamp<int64_t>(pixels_at_once / whole.height / whole.width, 1,
                                            tile_ == latent_ ? most_images : 1);
  input_ = Tensor::zeros({batch, in.height, in.width, in.channels});
  record();
}

void Coder::record() {
  const AutoencoderHalf half =
      (encodes_ ? build_encoder : build_decoder)(*parameters_, autoencoder_->config());
  // Stable Diffusion's activations overflow fp16.
  const DType usual = current_device()->activation_type();
  const DType type = usual == DType::f16 ? DType::f32 : usual;
  program_.emplace([&] {
    const NoGrad no_grad;
    output_ = cast(half(cast(input_, type)), DType::f32).keep();
  });
  program_->prepare();
}

void Coder::load_weights() {
  const StoredWeights& stored = autoencoder_->weights();
  std::vector<float> flat(parameters_->flat_size());
  for (const Parameters::Entry& entry : parameters_->entries())
    place_in_flat(entry, stored.read(entry.name, shape_in_file(entry)), flat);
  parameters_->assign(flat);
  if (const auto codes = autoencoder_->config().codes; codes && !encodes_)
    codes_ = stored.read("quantize.embedding.weight", {*codes, latent_.channels});
  has_weights_ = true;
}

std::vector<float> Coder::nearest_codes(std::vector<float> latents) const {
  const int64_t channels = latent_.channels;
  for_each_in_parallel(std::ssize(latents) / channels, current_device()->threads, [&](int64_t i) {
    float* const own = &latents[i * channels];
    const float* nearest = own;
    float least = INFINITY;
    for (const float* code = codes_.data(); code != codes_.data() + codes_.size();
         code += channels) {
      float squared = 0;
      for (int64_t c = 0; c < channels; ++c) squared += (own[c] - code[c]) * (own[c] - code[c]);
      if (squared >= least) continue;
      least = squared;
      nearest = code;
    }
    if (nearest != own) std::copy_n(nearest, channels, own);
  });
  return latents;
}

std::vector<float> Coder::run_batches(std::span<const float> tiles) {
  std::vector<float> results;
  for (size_t first = 0; first < tiles.size(); first += input_.count()) {
    const auto part = tiles.subspan(first, std::min<size_t>(input_.count(), tiles.size() - first));
    std::vector<float> batch(part.begin(), part.end());
    batch.resize(input_.count());
    input_.upload(batch.data());
    program_->run();
    const std::vector<float> out = output_.to_vector();
    results.insert(results.end(), out.begin(),
                   out.begin() + std::ssize(out) * std::ssize(part) / input_.count());
  }
  return results;
}

std::vector<float> Coder::run_in_tiles(std::span<const float> image) {
  // Of each side's pixels to a latent's.
  const int64_t in_scale = input_.dim(1) / tile_.height, out_scale = output_.dim(1) / tile_.height;
  const int64_t in_channels = input_.dim(3), channels = output_.dim(3);
  const int64_t in_width = latent_.width * in_scale, width = latent_.width * out_scale;
  std::vector<float> weights(latent_.height * out_scale * width), sums(weights.size() * channels);
  for (const int top : tile_starts(latent_.height, tile_.height)) {
    for (const int left : tile_starts(latent_.width, tile_.width)) {
      std::vector<float> tile;
      for (int64_t y = 0; y < input_.dim(1); ++y) {
        const float* row =
            &image[((top * in_scale + y) * in_width + left * in_scale) * in_channels];
        tile.insert(tile.end(), row, row + input_.dim(2) * in_channels);
      }
      const std::vector<float> out = run_batches(tile);
      for (int64_t i = 0; i < output_.dim(1) * output_.dim(2); ++i) {
        const int64_t y = i / output_.dim(2), x = i % output_.dim(2);
        const int64_t pixel = (top * out_scale + y) * width + left * out_scale + x;
        const float weight = blend_weight(y, output_.dim(1)) * blend_weight(x, output_.dim(2));
        weights[pixel] += weight;
        for (int64_t c = 0; c < channels; ++c)
          sums[pixel * channels + c] += weight * out[i * channels + c];
      }
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) sums[i] /= weights[i / channels];
  return sums;
}

std::vector<float> Coder::operator()(std::span<const float> images) {
  if (!has_weights_) load_weights();
  const AutoencoderConfig& config = autoencoder_->config();
  const auto scale = static_cast<float>(config.scale);
  std::vector<float> in(images.begin(), images.end()), out;
  if (!encodes_) {
    for (float& value : in) value /= scale;
    if (config.codes) in = nearest_codes(std::move(in));
  }
  if (tile_ == latent_) out = run_batches(in);
  const int64_t each = (encodes_ ? config.picture_shape(latent_) : latent_).values();
  for (size_t first = 0; tile_ != latent_ && first < in.size(); first += each) {
    const std::vector<float> one = run_in_tiles(std::span(in).subspan(first, each));
    out.insert(out.end(), one.begin(), one.end());
  }
  DDPM_REQUIRE_OPTIONS(all_finite(out),
                       "the autoencoder gave values that are not finite: try `precision = fp32`");
  if (!encodes_) return out;

  const int64_t channels = latent_.channels, given = output_.dim(3);
  std::vector<float> moments(out.size() / given * 2 * channels);
  for (size_t pixel = 0; pixel < out.size() / given; ++pixel) {
    for (int64_t c = 0; c < channels; ++c) {
      moments[2 * pixel * channels + c] = scale * out[pixel * given + c];
      if (config.codes) continue;
      const float log_variance = std::clamp(out[pixel * given + channels + c], -30.0F, 20.0F);
      moments[(2 * pixel + 1) * channels + c] = scale * std::exp(log_variance / 2);
    }
  }
  return moments;
}

std::vector<float> Coder::means(std::span<const float> pictures) {
  const std::vector<float> moments = (*this)(pictures);
  const size_t channels = latent_.channels;
  std::vector<float> only(moments.size() / 2);
  for (size_t i = 0; i < only.size(); ++i) only[i] = moments[i + i / channels * channels];
  return only;
}

}  // namespace ddpm
