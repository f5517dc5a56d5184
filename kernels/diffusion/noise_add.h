// The forward process (Ho et al., eq. 4), from stored pixels to a training batch in one pass:
//
//   x_t = √ᾱ_t·x0 + √(1 − ᾱ_t)·ε        t drawn, ε ~ N(0, I)
//
// Whatever the network is to predict (ε, x0, v or the posterior mean) is a·x0 + b·ε, so the target
// comes from the same table. Layout: [image, height, width, channels].
// Bytes for each value: 1 read (8-bit data), 2 written for x_t in bf16, 4 for the target.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/random.h"

namespace ddpm::kernels {

struct ForwardRow {
  float sqrt_alpha_bar, sqrt_one_minus_alpha_bar;
  float target_per_x0, target_per_noise;
};

// The streams that noise_add draws from, counted from its key's.
enum ForwardStream : uint32_t { kNoiseStream, kChoiceStream, kOrderStream, kForwardStreams };

// What follows x_t's own channels in each of its pixels: those of a second image, then a plane for
// each number, then a plane of ones which says that there are numbers. What is dropped is all zero.
struct JoinedCondition {
  Input images = {};  // stored as the pixels are; of latents, only each view's means
  int channels = 0;
  const float* numbers = nullptr;  // [stored_images, columns]
  int columns = 0;
  float dropout = 0;

  DDPM_BOTH int planes() const { return channels + columns + (columns > 0 ? 1 : 0); }
};

// What is chosen at random, once for a whole image of the batch.
struct ImageChoice {
  uint32_t stored;  // which stored image it is
  int32_t t;
  bool mirrored, has_label;
  bool has_image = false, has_numbers = false;  // of a JoinedCondition
};

struct NoiseAdd {
  int batch, height, width, channels;
  Input pixels;  // [stored_images, …]: u8 or u16 over their whole range, or f32 in [−1, 1]
  const int32_t* labels;  // [stored_images], or null
  uint32_t stored_images;
  // 0: image n of the batch is stored image `first_stored` + n. Otherwise the images of a global
  // batch, each step taking the next so many from an endless sequence of shuffles.
  uint32_t shuffled_batch;
  uint32_t first_stored;
  bool flip;  // mirror half of the images
  float label_dropout;
  int32_t no_label;

  const ForwardRow* table;
  int timesteps;
  const int32_t* given_t;  // [batch], or null to draw t
  RandomKey key;

  Output x_t;
  float* target;
  float* x0;  // or null
  int32_t* t;
  int32_t* batch_labels;  // if there are labels

  // Null for uniform t. Otherwise t is the first whose entry is at least 32 random bits.
  const uint32_t* chances = nullptr;

  // The kernel noise_add gets neither of these two.
  //
  // Above 0, each stored image is so many pairs of f32 planes: a latent's means and its deviations,
  // from which x0 is drawn. The second pair is that of the mirrored picture.
  int latent_views = 0;
  JoinedCondition condition = {};

  DDPM_BOTH ImageChoice choose(int image) const {
    const RandomBits drawn = key.of_image(image, kChoiceStream).bits(0);
    const uint64_t position = uint64_t{key.clock->step} * shuffled_batch + key.global_image(image);
    return {shuffled_batch != 0
                ? shuffled_index(key.seed, key.stream + kOrderStream, position, stored_images)
                : first_stored + image,
            given_t ? given_t[image] : timestep_for(drawn.word[0]), flip && drawn.word[1] % 2 == 1,
            Random::unit(drawn.word[2]) > label_dropout};
  }

  // Tells the network the image's t and label. One thread of each image must call it.
  DDPM_BOTH void publish(int image, const ImageChoice& choice) const {
    t[image] = choice.t;
    if (labels) batch_labels[image] = choice.has_label ? labels[choice.stored] : no_label;
  }

  DDPM_BOTH int32_t timestep_for(uint32_t bits) const {
    if (!chances) return static_cast<int32_t>(Random::below(bits, timesteps));
    int32_t low = 0, high = timesteps - 1;
    while (low < high) {
      const int32_t middle = (low + high) / 2;
      if (chances[middle] < bits) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};
// Of pixels; of latents; and of either, with a condition. They are three kernels, so that a variant
// of the first needs to know only the paper.
extern const Kernel<NoiseAdd> noise_add, noise_add_latent, noise_add_joined;

// The variant "simple", in noise_add_simple.cu.
void run_simple(Device& device, const NoiseAdd& args);

}  // namespace ddpm::kernels
