#include "kernels/diffusion/noise_add.h"

#include "kernels/core/packed.h"

namespace ddpm::kernels {
namespace {

template <int V>
struct NoiseAddBody : NoiseAdd {
  static constexpr int kChunk = 16384;  // values a block: enough to hide the choice's latency

  DDPM_BOTH int values() const { return height * width * channels; }
  DDPM_BOTH int chunks() const { return ceil_div(values(), kChunk); }
  bool packable() const { return values() % V == 0 && condition.planes() == 0; }
  void run(Device& device) const {
    const int threads = lesser(256, round_up(values() / V, kWarp));
    for_each_block(device, {int64_t{batch} * chunks(), threads, sizeof(ImageChoice)}, *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const int image = static_cast<int>(block.index / chunks());
    const int begin = static_cast<int>(block.index % chunks()) * kChunk;
    auto& choice = *reinterpret_cast<ImageChoice*>(block.shared);
    block.phase([&](int thread) {
      if (thread != 0) return;
      choice = choose(image);
      if (V == 1 && condition.planes() > 0) drop_conditions(image, choice);
      if (begin == 0) publish(image, choice);
    });
    block.phase([&](int thread) {
      const ImageChoice own = choice;
      const ForwardRow row = table[own.t];
      const Random random = key.of_image(image, kNoiseStream);
      const int end = lesser(begin + kChunk, values());
      for (int e = begin + thread * V; e < end; e += block.threads * V) {
        const Pack<V> clean =
            latent_views > 0 ? draw_latent(own, e, random) : read_pixels(pixels, channels, own, e);
        const Pack<V> noise = random.normal<V>(e);
        const auto mix = [&](float a, float b) {
          return pack_of<V>([&](int i) { return a * clean[i] + b * noise[i]; });
        };
        const int64_t at = int64_t{image} * values() + e;
        store(x_t, in_x_t(at), mix(row.sqrt_alpha_bar, row.sqrt_one_minus_alpha_bar));
        store(target + at, mix(row.target_per_x0, row.target_per_noise));
        if (x0) store(x0 + at, clean);
      }
      if constexpr (V == 1)
        join_condition(own, image, begin / kChunk * block.threads + thread,
                       chunks() * block.threads);
    });
  }

  DDPM_BOTH int64_t in_x_t(int64_t at) const {
    return V > 1 || condition.planes() == 0 ? at : at + at / channels * condition.planes();
  }

  DDPM_BOTH void join_condition(const ImageChoice& choice, int image, int first, int stride) const {
    const int planes = condition.planes(), area = height * width;
    for (int i = first; i < area * planes; i += stride) {
      const int pixel = i / planes, plane = i % planes, column = plane - condition.channels;
      Pack<V> value = {};
      if (column < 0 && choice.has_image) {
        value = read_condition(choice, pixel * condition.channels + plane);
      } else if (column >= 0 && choice.has_numbers) {
        const float* numbers = condition.numbers + int64_t{choice.stored} * condition.columns;
        value[0] = column < condition.columns ? numbers[column] : 1;
      }
      store(x_t, (int64_t{image} * area + pixel) * (channels + planes) + channels + plane, value);
    }
  }

  DDPM_BOTH Pack<V> read_condition(ImageChoice choice, int e) const {
    if (latent_views > 0) {
      choice.stored = choice.stored * latent_views + (choice.mirrored ? 1 : 0);
      choice.mirrored = false;
    }
    return read_pixels(condition.images, condition.channels, choice, e);
  }

  // Guidance drops all conditions at once, so half of the time the label's number decides for all.
  DDPM_BOTH void drop_conditions(int image, ImageChoice& choice) const {
    const Random random = key.of_image(image, kChoiceStream);
    const RandomBits shared = random.bits(0), own = random.bits(1);
    const bool together = shared.word[3] % 2 == 1;
    choice.has_image = Random::unit(together ? shared.word[2] : own.word[0]) > condition.dropout;
    choice.has_numbers = Random::unit(together ? shared.word[2] : own.word[1]) > condition.dropout;
  }

  // Its random numbers follow those of ε in the same stream.
  DDPM_BOTH Pack<V> draw_latent(const ImageChoice& choice, int e, const Random& random) const {
    const int64_t view = int64_t{choice.stored} * latent_views + (choice.mirrored ? 1 : 0);
    const float* means = pixels.as<float>() + 2 * view * values() + e;
    const Pack<V> drawn = random.normal<V>(values() + e);
    const Pack<V> mean = load<V>(means), deviation = load<V>(means + values());
    return pack_of<V>([&](int i) { return mean[i] + deviation[i] * drawn[i]; });
  }

  // From images of `depth` channels.
  DDPM_BOTH Pack<V> read_pixels(Input images, int depth, const ImageChoice& choice, int e) const {
    if (images.type == DType::u8)
      return read_as(images.as<uint8_t>(), depth, choice, e, 2.0F / 255, -1);
    if (images.type == DType::u16)
      return read_as(images.as<uint16_t>(), depth, choice, e, 2.0F / 65535, -1);
    return read_as(images.as<float>(), depth, choice, e, 1, 0);
  }

  template <class Pixel>
  DDPM_BOTH Pack<V> read_as(const Pixel* images, int depth, const ImageChoice& choice, int e,
                            float scale, float offset) const {
    const Pixel* from = images + int64_t{choice.stored} * (height * width * depth);
    Pack<V> stored;
    if (choice.mirrored) {
      int channel = e % depth, column = e / depth % width;
      int row_start = e - column * depth - channel;
      for (int i = 0; i < V; ++i) {  // counting on is cheaper than dividing again
        stored[i] = from[row_start + (width - 1 - column) * depth + channel];
        if (++channel < depth) continue;
        channel = 0;
        if (++column < width) continue;
        column = 0;
        row_start += width * depth;
      }
    } else {
      stored = load<V>(from + e);
    }
    return pack_of<V>([&](int i) { return stored[i] * scale + offset; });
  }
};

}  // namespace

constinit const Kernel<NoiseAdd> noise_add = packed_kernel<NoiseAdd, NoiseAddBody>("noise_add")
                                                 .followed_by(simple_variant<NoiseAdd>(run_simple));
constinit const Kernel<NoiseAdd> noise_add_latent =
    packed_kernel<NoiseAdd, NoiseAddBody>("noise_add_latent");
constinit const Kernel<NoiseAdd> noise_add_joined =
    packed_kernel<NoiseAdd, NoiseAddBody>("noise_add_joined");

}  // namespace ddpm::kernels
