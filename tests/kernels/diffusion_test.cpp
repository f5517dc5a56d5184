// The diffusion kernels on bare device memory, against float64 loops.
#include <algorithm>
#include <numbers>
#include <numeric>
#include <set>

#include "kernels/diffusion/bound_term.h"
#include "kernels/diffusion/eps_mse.h"
#include "kernels/diffusion/noise_add.h"
#include "kernels/diffusion/reverse_step.h"
#include "tests/support/devices.h"
#include "tests/support/operands.h"
#include "tests/support/variants.h"

namespace ddpm::test {
namespace {

using namespace kernels;
using Values = std::vector<double>;

class DiffusionKernels : public OnEachDevice {
 protected:
  // Device memory that lasts as long as the test.
  template <class T>
  T* put(const std::vector<T>& values) {
    held_.push_back(device->allocate(values.size() * sizeof(T)));
    device->upload(held_.back().get(), values.data(), values.size() * sizeof(T));
    return static_cast<T*>(held_.back().get());
  }
  template <class T>
  std::vector<T> get(const T* from, size_t count) const {
    std::vector<T> values(count);
    device->download(values.data(), from, count * sizeof(T));
    return values;
  }
  Values doubles(const float* from, size_t count) const {
    const std::vector<float> values = get(from, count);
    return {values.begin(), values.end()};
  }
  float* blank(size_t count) { return put(std::vector<float>(count, NAN)); }
  DeviceArray random(DType type, size_t count) {
    return DeviceArray::random(*device, type, count, generator);
  }
  RandomKey key_at(uint32_t step) { return {.seed = 7, .clock = put<Clock>({{step, 0}})}; }

  // Calls `check(type)` for both element types, with each variant in turn.
  template <class Args, class Check>
  void in_every_form(const Kernel<Args>& kernel, Check check) {
    for (const std::string& variant : variant_names(kernel)) {
      for (const DType type : {DType::f32, DType::bf16}) {
        if (type == DType::bf16 && !has_bf16(*device)) continue;
        SCOPED_TRACE(variant + " " + name_of(type));
        device->tuning.variants["all"] = variant;
        check(type);
      }
    }
  }

  // Stored image i is all of the value i, so that x0 tells which was taken.
  NoiseAdd numbered_images(int stored, int batch, uint32_t step) {
    std::vector<float> pixels(stored);
    std::vector<int32_t> labels(stored);
    std::iota(pixels.begin(), pixels.end(), 0);
    std::iota(labels.begin(), labels.end(), 0);
    return {.batch = batch,
            .height = 1,
            .width = 1,
            .channels = 1,
            .pixels = {put(pixels), DType::f32},
            .labels = put(labels),
            .stored_images = static_cast<uint32_t>(stored),
            .shuffled_batch = static_cast<uint32_t>(batch),
            .no_label = -1,
            .table = put(std::vector<ForwardRow>(10)),
            .timesteps = 10,
            .key = key_at(step),
            .x_t = {blank(batch), DType::f32},
            .target = blank(batch),
            .x0 = blank(batch),
            .t = put(std::vector<int32_t>(batch)),
            .batch_labels = put(std::vector<int32_t>(batch))};
  }

  std::mt19937 generator{5};

 private:
  std::vector<Device::Memory> held_;
};

Values normal_noise(const Random& random, size_t count) {
  std::vector<float> noise(count);
  random.fill_normal(noise);
  return {noise.begin(), noise.end()};
}

TEST_P(DiffusionKernels, NoiseAddScalesMirrorsAndMixes) {
  const std::vector<ForwardRow> table = {{0.8F, 0.6F, -0.6F, 0.8F}, {0.28F, 0.96F, 1, 0}};
  // Whole packs that cross rows; an odd count; more than one block for each image.
  for (const std::array<int, 3>& shape : {std::array{4, 6, 3}, {3, 5, 1}, {72, 80, 3}}) {
    const int batch = 12, width = shape[1], channels = shape[2],
              values = shape[0] * width * channels;
    std::vector<uint16_t> deep(batch * values);
    for (uint16_t& pixel : deep) pixel = generator();
    const std::vector<uint8_t> shallow(deep.begin(), deep.end());
    in_every_form(noise_add, [&](DType type) {
      const bool is_deep = type == DType::f32;
      const auto x_t = DeviceArray::poisoned(*device, type, deep.size());
      const NoiseAdd args = {
          .batch = batch,
          .height = shape[0],
          .width = width,
          .channels = channels,
          .pixels = is_deep ? Input{put(deep), DType::u16} : Input{put(shallow), DType::u8},
          .stored_images = batch,
          .flip = true,
          .table = put(table),
          .timesteps = 2,
          .key = key_at(3),
          .x_t = {x_t.data(), type},
          .target = blank(deep.size()),
          .x0 = blank(deep.size()),
          .t = put(std::vector<int32_t>(batch, -1))};
      noise_add(*device, args);

      const std::vector<int32_t> t = get(args.t, batch);
      Values x0, mixed, target;
      int mirrored_images = 0;
      for (uint32_t n = 0; n < batch; ++n) {
        const auto pixel = [&](int e, bool mirrored) {
          const int column = e / channels % width;
          const int at = n * values + e + (mirrored ? (width - 1 - 2 * column) * channels : 0);
          return is_deep ? deep[at] / 32767.5 - 1 : shallow[at] / 127.5 - 1;
        };
        const Values start = doubles(args.x0 + n * values, 2);
        const bool mirrored =
            std::hypot(start[0] - pixel(0, false), start[1] - pixel(1, false)) > 1e-5;
        mirrored_images += mirrored ? 1 : 0;
        const Values noise = normal_noise({7, 3, kNoiseStream, n}, values);
        const ForwardRow row = table.at(t[n]);
        for (int e = 0; e < values; ++e) {
          x0.push_back(pixel(e, mirrored));
          mixed.push_back(row.sqrt_alpha_bar * x0.back() + row.sqrt_one_minus_alpha_bar * noise[e]);
          target.push_back(row.target_per_x0 * x0.back() + row.target_per_noise * noise[e]);
        }
      }
      EXPECT_TRUE(mirrored_images > 0 && mirrored_images < batch);
      EXPECT_TRUE(matches(doubles(args.x0, x0.size()), x0, 0, 1e-6));
      EXPECT_TRUE(matches(doubles(args.target, x0.size()), target, 0, kFloatError));
      EXPECT_TRUE(matches(x_t.values(), mixed, is_deep ? 0 : kBf16Rounding, kFloatError));
    });
  }
}

TEST_P(DiffusionKernels, NoiseAddJoinsEachImagesOwnConditionAndDropsItAtTheRate) {
  constexpr int kStored = 5, kBatch = 4000, kPlanes = 1 + 2 + 2 + 1;
  // An image of 1×2 pixels is (10·i + 1, 10·i + 2), and its condition has 100 and 200 times that.
  std::vector<float> pixels, condition, numbers;
  for (int i = 0; i < kStored; ++i) {
    for (const float value : {10.0F * i + 1, 10.0F * i + 2}) {
      pixels.push_back(value);
      condition.insert(condition.end(), {100 * value, 200 * value});
    }
    numbers.insert(numbers.end(), {i + 0.25F, i + 0.5F});
  }
  NoiseAdd args = numbered_images(kStored, kBatch, 0);
  args.width = 2;
  args.pixels = {put(pixels), DType::f32};
  args.flip = true;
  args.label_dropout = 0.2F;
  args.table = put(std::vector<ForwardRow>(10, {1, 0, 0, 1}));
  args.x_t = {blank(kBatch * 2 * kPlanes), DType::f32};
  args.target = blank(kBatch * 2);
  args.x0 = nullptr;
  args.condition = {Input{put(condition), DType::f32}, 2, put(numbers), 2, 0.2F};
  noise_add_joined(*device, args);

  const std::vector<float> joined = get(args.x_t.as<float>(), kBatch * 2 * kPlanes);
  const std::vector<int32_t> labels = get(args.batch_labels, kBatch);
  double mirrored = 0, no_image = 0, no_numbers = 0, nothing = 0;
  for (int n = 0; n < kBatch; ++n) {
    const float* first = &joined[n * 2 * kPlanes];
    const float image = first[1] != 0 ? 1 : 0, given = first[5], stored = std::floor(first[0] / 10);
    for (const float* pixel : {first, first + kPlanes}) {
      ASSERT_EQ(std::vector(pixel + 1, pixel + kPlanes),
                (std::vector{image * 100 * pixel[0], image * 200 * pixel[0],
                             given * (stored + 0.25F), given * (stored + 0.5F), given}));
    }
    mirrored += first[0] > first[kPlanes] ? 1 : 0;
    no_image += 1 - image;
    no_numbers += 1 - given;
    nothing += image == 0 && given == 0 && labels[n] < 0 ? 1 : 0;
  }
  EXPECT_NEAR(mirrored / kBatch, 0.5, 0.03);
  EXPECT_NEAR(no_image / kBatch, 0.2, 0.025);
  EXPECT_NEAR(no_numbers / kBatch, 0.2, 0.025);
  EXPECT_NEAR(nothing / kBatch, 0.2 / 2 + 0.008 / 2, 0.02) << "guidance needs all gone at once";
}

TEST_P(DiffusionKernels, NoiseAddTakesEachImageOnceAnEpoch) {
  std::vector<float> taken;
  for (uint32_t step = 0; step < 10; ++step) {
    const NoiseAdd args = numbered_images(/*stored=*/35, /*batch=*/7, step);
    noise_add(*device, args);
    const std::vector<float> images = get(args.x0, 7);
    const std::vector<int32_t> labels = get(args.batch_labels, 7);
    EXPECT_TRUE(std::equal(images.begin(), images.end(), labels.begin()));
    taken.insert(taken.end(), images.begin(), images.end());
  }
  const auto middle = taken.begin() + 35;
  EXPECT_EQ(std::set(taken.begin(), middle).size(), 35U);
  EXPECT_EQ(std::set(middle, taken.end()).size(), 35U);
  EXPECT_FALSE(std::equal(taken.begin(), middle, middle));
}

TEST_P(DiffusionKernels, NoiseAddDrawsTUniformlyAndDropsLabelsAtTheRate) {
  constexpr int kBatch = 10000;
  NoiseAdd args = numbered_images(3, kBatch, 0);
  args.label_dropout = 0.1F;
  noise_add(*device, args);
  const double four_sigma = 4 * std::sqrt(kBatch * 0.1 * 0.9);
  const std::vector<int32_t> t = get(args.t, kBatch);
  EXPECT_EQ(std::ranges::max(t), 9);
  for (int i = 0; i < 10; ++i) EXPECT_NEAR(std::ranges::count(t, i), 1000, four_sigma);
  EXPECT_NEAR(std::ranges::count(get(args.batch_labels, kBatch), -1), 1000, four_sigma);
}

// Case 1: √(1 − ᾱ) must not be worked out in bf16, where ᾱ of the first steps rounds to 1.
TEST_P(DiffusionKernels, NoiseAddKeepsTheFirstStepsNoiseInBf16) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  NoiseAdd args = numbered_images(1, 64, 0);
  const auto x_t = DeviceArray::poisoned(*device, DType::bf16, 64);
  args.x_t = {x_t.data(), DType::bf16};
  args.table = put(std::vector<ForwardRow>(10, {0.99995F, 0.01F, 0, 0.01F}));
  noise_add(*device, args);
  EXPECT_TRUE(matches(x_t.values(), doubles(args.target, 64), kBf16Rounding, 0));
}

TEST_P(DiffusionKernels, EpsMseGivesWeightedSumsAndTheirGradient) {
  const std::vector<float> weights = {0.5F, 3};
  const std::vector<int32_t> t = {1, 0, 1};
  for (const int values : {8, 21, 2 * kLossChunk + 40}) {
    in_every_form(eps_mse, [&](DType type) {
      const int chunks = ceil_div(values, kLossChunk);
      const DeviceArray prediction = random(type, 3 * values),
                        target = random(DType::f32, 3 * values);
      const auto gradient = DeviceArray::poisoned(*device, type, 3 * values);
      float* sums = blank(3 * chunks);
      eps_mse(*device, {3,
                        values,
                        {prediction.data(), type},
                        static_cast<float*>(target.data()),
                        put(t),
                        put(weights),
                        0.25F,
                        sums,
                        {gradient.data(), type}});
      const Values guess = prediction.values(), truth = target.values();
      Values expected_sums(3 * chunks), slopes;
      for (int i = 0; i < 3 * values; ++i) {
        const double weight = weights[t[i / values]], error = guess[i] - truth[i];
        expected_sums[i / values * chunks + i % values / kLossChunk] += weight * error * error;
        slopes.push_back(0.25 * 2 * weight * error);
      }
      EXPECT_TRUE(matches(doubles(sums, 3 * chunks), expected_sums, 1e-5, 0));
      EXPECT_TRUE(
          matches(gradient.values(), slopes, type == DType::f32 ? 1e-6 : kBf16Rounding, 1e-6));
    });
  }
}

TEST_P(DiffusionKernels, ReverseStepGuidesClipsAndAddsNoise) {
  const ReverseRow row = {.x0_per_x = 1.5F,
                          .x0_per_output = -0.7F,
                          .from_x0 = 0.3F,
                          .from_x = 0.6F,
                          .from_output = 0.2F,
                          .from_previous = -0.1F,
                          .sigma = 0.4F,
                          .known_signal = 0.8F,
                          .known_noise = 0.6F};
  for (const int values : {24, 15}) {
    in_every_form(reverse_step, [&](DType type) {
      const int count = 2 * values;
      const DeviceArray x = random(DType::f32, 2 * count), output = random(type, 2 * count);
      const DeviceArray previous = random(DType::f32, count), known = random(DType::f32, values);
      std::vector<float> mask(values);
      for (int e = 0; e < values; ++e) mask[e] = e % 3 / 2.0F;
      const Values now = x.values(), m = output.values(), before = previous.values();
      reverse_step(*device, {{2,
                              values,
                              3,
                              3,
                              true,
                              2.5F,
                              static_cast<float*>(x.data()),
                              {output.data(), type},
                              put<ReverseRow>({{}, row}),
                              key_at(1)},
                             VarianceOutput::none,
                             0.9F,
                             nullptr,
                             static_cast<float*>(previous.data()),
                             static_cast<float*>(known.data()),
                             put(mask)});
      Values x0, next;
      for (int i = 0; i < count; ++i) {
        const uint32_t n = i / values, e = i % values;
        const double guided = m[count + i] + 2.5 * (m[i] - m[count + i]);
        x0.push_back(std::clamp(1.5 * now[i] - 0.7 * guided, -0.9, 0.9));
        const double free = 0.3 * x0[i] + 0.6 * now[i] + 0.2 * guided - 0.1 * before[i] +
                            0.4 * normal_noise({7, 1, kStepStream, n}, values)[e];
        const double given =
            0.8 * known.values()[e] + 0.6 * normal_noise({7, 1, kKnownStream, n}, values)[e];
        next.push_back(std::lerp(given, free, double{mask[e]}));
      }
      const Values once = next;
      next.insert(next.end(), once.begin(), once.end());  // the unlabelled half follows
      EXPECT_TRUE(matches(x.values(), next, 0, kFloatError));
      EXPECT_TRUE(matches(previous.values(), x0, 0, kFloatError));
    });
  }
}

TEST_P(DiffusionKernels, ReverseStepReadsALearnedVariance) {
  const ReverseRow row = {.sigma = 1, .log_low = -4, .log_high = -2};
  const Values z = normal_noise({7, 0, kStepStream, 0}, 2);
  // One pixel of two channels: two predictions, then two values of w.
  const Input output = {put<float>({9, 9, 0.25F, 1}), DType::f32};
  for (const auto& [form, sigmas] :
       {std::pair{VarianceOutput::range, Values{std::exp(-2.75 / 2), std::exp(-1.0)}},
        {VarianceOutput::direct, Values{0.5, 1}}}) {
    float* x = put<float>({0, 0});
    reverse_step(*device,
                 {{1, 2, 2, 4, false, 1, x, output, put<ReverseRow>({row}), key_at(0)}, form});
    EXPECT_TRUE(matches(doubles(x, 2), {sigmas[0] * z[0], sigmas[1] * z[1]}, 0, kFloatError));
  }
}

TEST_P(DiffusionKernels, ThresholdsAreQuantilesAsNumPyInterpolatesThem) {
  constexpr int kValues = 777;
  const DeviceArray x = random(DType::f32, kValues);
  Values sizes = x.values();
  for (double& size : sizes) size = 4 * std::abs(size);
  std::ranges::sort(sizes);
  const auto threshold = [&](float ratio, float most) {
    float* found = blank(1);
    find_thresholds(*device, {{1,
                               kValues,
                               1,
                               1,
                               false,
                               1,
                               static_cast<float*>(x.data()),
                               {x.data()},
                               put<ReverseRow>({{.x0_per_x = 3, .x0_per_output = 1}}),
                               key_at(0)},
                              ratio,
                              most,
                              found});
    return get(found, 1)[0];
  };
  EXPECT_NEAR(threshold(0.9F, 9), std::lerp(sizes[698], sizes[699], 0.4), 1e-5);
  EXPECT_NEAR(threshold(1, 9), sizes.back(), 1e-5);
  EXPECT_EQ(threshold(0.9F, 2), 2);
  EXPECT_EQ(threshold(0.01F, 9), 1);
}

TEST_P(DiffusionKernels, BoundTermsGradientIsItsSlope) {
  const BoundRow row = {.x0_per_output = -0.4F,
                        .mean_per_x0 = 0.5F,
                        .log_posterior_variance = -4,
                        .log_low = -4,
                        .log_high = -3,
                        .square_weight = 0.5F};
  // The decoder in an inner and an open bin, then a KL term.
  for (const auto& [t, x0] : {std::pair{0, 0.2F}, {0, 1.0F}, {0, -1.0F}, {1, 0.2F}}) {
    const auto loss_at = [&, t = t, x0 = x0](float prediction, float w, float* gradient) {
      float* sum = blank(1);
      bound_term(*device, {1,
                           1,
                           1,
                           2,
                           VarianceOutput::range,
                           false,
                           true,
                           2,
                           {put<float>({prediction, w})},
                           put<float>({0.1F}),
                           put<float>({x0}),
                           put<int32_t>({t}),
                           put<BoundRow>({row, row}),
                           1,
                           sum,
                           {gradient}});
      return double{get(sum, 1)[0]};
    };
    float* gradient = blank(2);
    loss_at(0.9F, 0.3F, gradient);
    const Values slopes = {(loss_at(0.91F, 0.3F, nullptr) - loss_at(0.89F, 0.3F, nullptr)) / 0.02,
                           (loss_at(0.9F, 0.31F, nullptr) - loss_at(0.9F, 0.29F, nullptr)) / 0.02};
    EXPECT_TRUE(matches(doubles(gradient, 2), slopes, 0, 2e-4)) << t << " " << x0;
  }
}

DDPM_ON_EACH_DEVICE(DiffusionKernels);

TEST(Decoder, ProbabilitiesSumToOne) {
  for (const double mean : {-1.5, -1.0, -0.3, 0.0, 0.997, 4.0}) {
    for (const float log_variance : {-16.0F, -9.8F, -4.0F, 2.0F}) {
      double total = 0;
      for (int bin = 0; bin < 256; ++bin) {
        const double x0 = bin / 127.5 - 1;
        const float nats = discretised_gaussian(x0, mean - x0, log_variance).nats;
        ASSERT_TRUE(std::isfinite(nats));
        total += std::exp(-double{nats});
      }
      EXPECT_NEAR(total, 1, 1e-5) << mean << " " << log_variance;
    }
  }
}

TEST(GaussianKl, IsTheIntegralThatDefinesIt) {
  const auto log_density = [](double x, double mean, double log_variance) {
    return -(std::log(2 * std::numbers::pi) + log_variance +
             (x - mean) * (x - mean) / std::exp(log_variance)) /
           2;
  };
  double integral = 0;
  for (int i = -8000; i <= 8000; ++i) {
    const double log_q = log_density(i * 1e-3, 0, -1), log_p = log_density(i * 1e-3, 0.7, -0.25);
    integral += 1e-3 * std::exp(log_q) * (log_q - log_p);
  }
  EXPECT_NEAR(gaussian_kl(0.7F, -1, -0.25F).nats, integral, 1e-6);
}

}  // namespace
}  // namespace ddpm::test
