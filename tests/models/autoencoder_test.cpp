// Encoding, against diffusers, and the latents that a training step draws.
#include <cmath>

#include "engine/io/images.h"
#include "models/autoencoder/coder.h"
#include "models/autoencoder/latent_data.h"
#include "models/diffusion/launches.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

class Autoencoders : public WithDevice {
 protected:
  static std::shared_ptr<const Autoencoder> open(const std::string& pipeline) {
    return Autoencoder::open(golden_path("latent/" + pipeline), Job());
  }

  const TempFolder folder;
  const ScopedVariable cache{"DDPM_CACHE_DIR", folder.path().string()};
};

TEST_P(Autoencoders, EncodeAsDiffusersDoes) {
  for (const std::string name : {"dit", "ldm"}) {
    const Images pictures = read_npy_images(golden_path("latent/" + name + "/pictures-6.npy"));
    Coder encoder(open(name), Coder::Direction::encode, pictures.shape, 1);
    EXPECT_LT(
        relative_error(encoder(pictures.values),
                       read_npy_images(golden_path("latent/" + name + "/moments-6.npy")).values),
        1e-4);
  }
}

// Every tile of a pattern that repeats is the same, so its result shows in the middle of each.
TEST_P(Autoencoders, ALargePictureGoesInTilesThatAreBlended) {
  const ImageShape large = {8, 40, 3}, tile = {8, 16, 3};
  const auto pattern = [](int width) {
    std::vector<float> latents(4 * width * 4);
    for (size_t i = 0; i < latents.size(); ++i) {
      const size_t row = i / 4 / width;
      latents[i] = std::sin(static_cast<float>(row * 8 + i % 8));
    }
    return latents;
  };
  const std::vector<float> whole = Coder(open("dit"), Coder::Direction::decode, large, 1,
                                         /*longest_whole_side=*/32)(pattern(20));
  const std::vector<float> one = Coder(open("dit"), Coder::Direction::decode, tile, 1)(pattern(8));
  ASSERT_EQ(std::ssize(whole), large.values());
  for (int64_t i = 0; i < large.values(); ++i) {
    const int64_t x = i / 3 % 40, start = std::min<int64_t>(x / 12, 2) * 12;
    const auto at = [&](int64_t column) { return one[(i / 3 / 40 * 16 + column) * 3 + i % 3]; };
    const bool overlaps = start > 0 && x - start < 4;
    const float own = at(x - start), earlier = overlaps ? at(x - start + 12) : own;
    ASSERT_GE(whole[i], std::min(own, earlier) - 1e-4) << i;
    ASSERT_LE(whole[i], std::max(own, earlier) + 1e-4) << i;
  }
}

TEST_P(Autoencoders, AStepDrawsAfreshFromThePictureOrItsMirrorImage) {
  const ImageShape shape = {4, 4, 3};
  const std::vector<float> picture = random_values(shape.values(), 1);
  const auto bytes = std::as_bytes(std::span(picture));
  const Dataset latents = encode_for_training(
      open("dit"), Dataset(shape, DType::f32, std::vector(bytes.begin(), bytes.end())), 2, Job());
  Coder encoder(open("dit"), Coder::Direction::encode, shape, 1);
  const std::vector<float> views[] = {encoder(picture), encoder(mirrored(picture, shape))};
  const auto sigmas_off = [&](const float* latent, int view) {
    std::vector<double> each(16);
    for (int i = 0; i < 16; ++i)
      each[i] = (latent[i] - views[view][i / 4 * 8 + i % 4]) / views[view][i / 4 * 8 + 4 + i % 4];
    return each;
  };

  // With no deviation, a draw tells its view. With the real ones, the same seed takes the same
  // views.
  constexpr int kDraws = 512;
  const auto draw = [&](float deviation) {
    std::vector<float> stored = latents.floats(0, 1);
    for (size_t i = 0; i < stored.size(); ++i) stored[i] *= i / 16 % 2 == 1 ? deviation : 1;
    Randomness randomness(5);
    return noise_add(forward_table(Diffusion()), {Tensor::from(stored, {1, 8, 2, 4}), Tensor(), 2},
                     {.batch = kDraws, .flip = true}, {}, /*with_x0=*/true, randomness);
  };
  const std::vector<float> means = draw(0).x0.to_vector();
  const NoisedBatch batch = draw(1);
  const std::vector<float> drawn = batch.x0.to_vector(), noise = batch.target.to_vector();
  double mirrored_count = 0, squares = 0, with_noise = 0;
  for (int n = 0; n < kDraws; ++n) {
    const int view = std::abs(sigmas_off(&means[16 * n], 0)[0]) < 1e-4 ? 0 : 1;
    mirrored_count += view;
    const std::vector<double> exact = sigmas_off(&means[16 * n], view),
                              off = sigmas_off(&drawn[16 * n], view);
    for (int i = 0; i < 16; ++i) {
      ASSERT_NEAR(exact[i], 0, 1e-4);
      squares += off[i] * off[i];
      with_noise += off[i] * noise[16 * n + i];
    }
  }
  EXPECT_NEAR(mirrored_count / kDraws, 0.5, 0.1);
  EXPECT_NEAR(squares / (16 * kDraws), 1, 0.06);
  EXPECT_NEAR(with_noise / (16 * kDraws), 0, 0.05);
}

DDPM_ON_EACH_DEVICE(Autoencoders);

}  // namespace
}  // namespace ddpm::test
