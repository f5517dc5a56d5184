#include "models/unet/blocks.h"

namespace ddpm {

UNetBuilder::UNetBuilder(Parameters& into, const UNetConfig& shape, Initialisation initialisation)
    : parameters(into), config(shape) {
  if (initialisation != Initialisation::ho) return;
  usual = {LayerInit::glorot, 1};
  last = {LayerInit::glorot, 1e-10};
}

GroupNorm UNetBuilder::norm(const std::string& name, int channels, int groups) const {
  return {parameters, name, channels, groups, static_cast<float>(config.norm_epsilon)};
}

int64_t UNetBuilder::add_time_projection(const std::string& name, int width) {
  time_projections.push_back({name, width});
  time_columns += width;
  return time_columns - width;
}

ResBlock::ResBlock(UNetBuilder& b, const std::string& name, int inputs, int outputs,
                   Resampling resampling)
    : norm1_(b.norm(name + ".norm1", inputs, b.config.groups)),
      conv1_(b.parameters, name + ".conv1", inputs, outputs, 3, b.usual),
      norm2_(b.norm(name + ".norm2", outputs, b.config.groups)),
      conv2_(b.parameters, name + ".conv2", outputs, outputs, 3, b.last),
      scale_shift_(b.config.scale_shift),
      dropout_(static_cast<float>(b.config.dropout)),
      resampling_(resampling) {
  if (b.has_time)
    time_column_ = b.add_time_projection(name + ".time_emb_proj", outputs * (scale_shift_ ? 2 : 1));
  if (inputs != outputs) {
    shortcut_.emplace(b.parameters, name + ".conv_shortcut", inputs, outputs, 1, b.usual);
  }
}

Tensor ResBlock::operator()(const Joined& x, Conditioning& conditioning) const {
  const auto resample = [&](const Tensor& map) {
    if (resampling_ == Resampling::none) return map;
    return resampling_ == Resampling::up ? upsample(map) : average_pool(map);
  };
  Tensor h = conv1_(resample(norm1_(x, {.silu = true})));

  GroupNormOptions middle = {
      .silu = true, .dropout = dropout_, .randomness = conditioning.randomness.take()};
  if (time_column_ && scale_shift_) {
    middle.scale = {conditioning.time, *time_column_};
    middle.offset = {conditioning.time, *time_column_ + h.dim(-1)};
  } else if (time_column_) {
    middle.shift = {conditioning.time, *time_column_};
  }
  h = norm2_(h, middle);

  // Recorded after norm1, whose backward kernel then adds this path's gradient to its own.
  // A 1×1 convolution is a matrix product over the pixels.
  const Tensor skip = shortcut_ ? linear(x, shortcut_->weight, shortcut_->bias) : resample(x.first);
  return conv2_(h, {.residual = skip});
}

AttentionBlock::AttentionBlock(UNetBuilder& b, const std::string& name, int channels,
                               std::optional<int> groups)
    : head_width_(b.config.head_width.value_or(channels)),
      heads_(channels / head_width_),
      norm_(groups ? std::optional(b.norm(name + ".group_norm", channels, *groups)) : std::nullopt),
      qkv_(b.parameters,
           {{name + ".to_q", heads_ * head_width_},
            {name + ".to_k", heads_ * head_width_},
            {name + ".to_v", heads_ * head_width_}},
           channels, b.usual),
      out_(b.parameters, name + ".to_out.0", heads_ * head_width_, channels, b.last),
      merged_index_(b.single_heads.size()) {
  if (heads_ == 1) b.single_heads.push_back({qkv_.weight, qkv_.bias, out_.weight, out_.bias});
}

Tensor AttentionBlock::operator()(const Tensor& x, const Conditioning& conditioning) const {
  const Tensor h = norm_ ? (*norm_)(x) : x;
  if (heads_ == 1 && !conditioning.merged.empty()) {
    return merged_attention(h, conditioning.merged[merged_index_], /*residual=*/x);
  }
  return out_(attention(qkv_(h), heads_), /*residual=*/x);
}

Resampler::Resampler(UNetBuilder& b, const std::string& name, int channels, Resampling direction,
                     bool as_res_block)
    : direction_(direction), pad_before_(b.config.downsample_padding) {
  if (as_res_block) {
    block_.emplace(b, name, channels, channels, direction);
  } else {
    conv_.emplace(b.parameters, name + ".conv", channels, channels, 3, b.usual);
  }
}

Tensor Resampler::operator()(const Tensor& x, Conditioning& conditioning) const {
  if (block_) return (*block_)(x, conditioning);
  if (direction_ == Resampling::up) return upsample_conv2d(x, conv_->weight, conv_->bias);
  return (*conv_)(x, {.stride = 2, .pad_before = pad_before_, .pad_after = 1});
}

std::string current_tensor_name(std::string name) {
  constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {".query.", ".to_q."},
      {".key.", ".to_k."},
      {".value.", ".to_v."},
      {".proj_attn.", ".to_out.0."}};
  for (const auto& [before, now] : kRenamed) {
    if (const size_t at = name.find(before); at != std::string::npos)
      name.replace(at, before.size(), now);
  }
  return name;
}

}  // namespace ddpm
