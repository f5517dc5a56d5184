// GroupNorm on a CPU's vectors. One pass sums each channel over chunks of pixels. A second applies
// coefficients for each channel, and finds its image still in the cache unless that is large.
#include <cmath>
#include <memory>
#include <vector>

#include "kernels/cpu/simd_math.h"
#include "kernels/cpu/tasks.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

using cpu::Floats;
using cpu::load_vector;
using cpu::Range;
using cpu::store_vector;

// One vector of channels of a few pixels.
struct NormStrip {
  int source, channel;
  Range pixels;
  int64_t own, own_stride;  // where its first pixel lies in its source, and the next
  int64_t joined;           // and in y
  bool is_first;            // of its chunk
};

// What the two directions share: the order of the work, and a few values for each channel.
class NormRows {
 public:
  // For an image, calls `start`, then `sum` on each chunk, `combine`, `apply` on each chunk, and
  // `finish`. Only the schedule depends on the number of threads.
  template <class Direction>
  void run(int threads, Direction& work) const {
    const int batch = shape_.batch;
    if (batch % threads == 0 || batch >= 8 * threads || chunks_ == 1) {
      return cpu::for_each_task(threads, batch, [&](int64_t image, int /*worker*/) {
        work.start(image);
        for (int chunk = 0; chunk < chunks_; ++chunk) work.sum(image, chunk);
        work.combine(image);
        for (int chunk = 0; chunk < chunks_; ++chunk) work.apply(image, chunk);
        work.finish(image);
      });
    }
    const int64_t all = int64_t{batch} * chunks_;
    for (int image = 0; image < batch; ++image) work.start(image);
    cpu::for_each_task(threads, all, [&](int64_t i, int) { work.sum(i / chunks_, i % chunks_); });
    cpu::for_each_task(threads, batch, [&](int64_t image, int) { work.combine(image); });
    cpu::for_each_task(threads, all, [&](int64_t i, int) { work.apply(i / chunks_, i % chunks_); });
    for (int image = 0; image < batch; ++image) work.finish(image);
  }

 protected:
  static constexpr int kStripPixels = 16, kChunkPixels = 128;
  static constexpr int kSums = 3, kCoefficients = 4;

  explicit NormRows(const GroupNormShape& shape)
      : shape_(shape),
        chunks_(ceil_div(shape.pixels, greater(kChunkPixels, shape.pixels / 128))),
        stride_(round_up(shape.channels, 16)),
        image_floats_((kCoefficients + chunks_ * kSums) * stride_),
        floats_(new float[shape.batch * image_floats_]) {}

  Range pixels_of(int chunk) const { return Range::part(shape_.pixels, chunks_, chunk); }
  float* coefficients(int image, int which) const {
    return floats_.get() + image * image_floats_ + which * stride_;
  }
  template <class Count>
  DDPM_INLINE Floats of(int image, int which, const NormStrip& strip, Count count) const {
    return load_vector(coefficients(image, which) + strip.channel, count);
  }
  float* sums(int image, int chunk, int which) const {
    return coefficients(image, kCoefficients + chunk * kSums + which);
  }
  // Into the first chunk's.
  const float* add_chunks(int image, int which) const {
    float* total = sums(image, 0, which);
    for (int chunk = 1; chunk < chunks_; ++chunk) {
      const float* more = sums(image, chunk, which);
      for (int c = 0; c < shape_.channels; ++c) total[c] += more[c];
    }
    return total;
  }

  template <class Use>
  DDPM_INLINE void for_each_strip(int image, int chunk, const Use& use) const {
    const Range all = pixels_of(chunk);
    for (int64_t pixel = all.begin; pixel < all.end; pixel += kStripPixels) {
      const int64_t row = int64_t{image} * shape_.pixels + pixel;
      for (int first = 0; first < shape_.channels; first += shape_.width_at(first)) {
        const int width = shape_.width_at(first);
        cpu::for_each_vector(width, [&](int c, auto count) DDPM_INLINE_LAMBDA {
          use(NormStrip{first > 0, first + c, Range::clipped(pixel, kStripPixels, all.end),
                        row * width + c, width, row * shape_.channels + first + c,
                        pixel == all.begin},
              count);
        });
      }
    }
  }

  // The hardware does not foresee the next strips, which start again every few pixels.
  template <class T, class Count>
  static DDPM_INLINE Floats load_ahead(const T* from, int64_t stride, Count count) {
    __builtin_prefetch(from + kStripPixels * stride);
    return load_vector(from, count);
  }

  template <class Count>
  static DDPM_INLINE void add_to(float* sum, const NormStrip& strip, Floats more, Count count) {
    if (!strip.is_first) more += load_vector(sum + strip.channel, count);
    store_vector(sum + strip.channel, more, count);
  }

  // `bytes` is the mask at the strip's channel and at one of its pixels.
  DDPM_INLINE Floats dropout_factors(const uint8_t* bytes, int channel, int count,
                                     float kept) const {
    uint32_t bits = bytes[0] >> channel % kPack;
    if (count > kPack) bits |= bytes[shape_.pixels] << kPack;
    cpu::Words lanes;
    for (int i = 0; i < cpu::kVectorWidth; ++i) lanes[i] = 1U << i;
    return (lanes & bits) != 0 ? cpu::broadcast(kept) : Floats{};
  }

  GroupNormShape shape_;
  int chunks_;

 private:
  int64_t stride_, image_floats_;
  std::unique_ptr<float[]> floats_;
};

template <class T>
class ForwardRows : public NormRows {
 public:
  explicit ForwardRows(const GroupNorm& args) : NormRows(args.shape), args_(args) {
    if (args.dropout.threshold == 0 || args.mask != nullptr) return;
    own_mask_.resize(shape_.mask_at(shape_.batch, 0));
    args_.mask = own_mask_.data();
  }

  // About the chunk's first pixel, so that a large mean does not cancel the variance.
  void sum(int image, int chunk) const {
    float *pivots = sums(image, chunk, kPivot), *plain = sums(image, chunk, kPlain),
          *squares = sums(image, chunk, kSquares);
    for_each_strip(image, chunk, [&](const NormStrip& strip, auto count) DDPM_INLINE_LAMBDA {
      const T* x = static_cast<const T*>(args_.x[strip.source]) + strip.own;
      if (strip.is_first) store_vector(pivots + strip.channel, load_vector(x, count), count);
      const Floats pivot = load_vector(pivots + strip.channel, count);
      Floats sum{}, sum_of_squares{};
      for (int64_t p = 0; p < strip.pixels.size(); ++p, x += strip.own_stride) {
        const Floats deviation = load_ahead(x, strip.own_stride, count) - pivot;
        sum += deviation;
        sum_of_squares += deviation * deviation;
      }
      add_to(plain, strip, sum, count);
      add_to(squares, strip, sum_of_squares, count);
    });
  }

  void combine(int image) const {
    const int channels = shape_.channels, width = shape_.group_width();
    // Σ x and Σ x² of each channel, in float64 and about the image's first pixel.
    std::vector<double> means(channels), squares(channels);
    const float* origin = sums(image, 0, kPivot);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const float *pivot = sums(image, chunk, kPivot), *plain = sums(image, chunk, kPlain),
                  *squared = sums(image, chunk, kSquares);
      const auto pixels = static_cast<double>(pixels_of(chunk).size());
      for (int c = 0; c < channels; ++c) {
        const double moved = double{pivot[c]} - origin[c];
        means[c] += plain[c] + pixels * moved;
        squares[c] += squared[c] + moved * (2.0 * plain[c] + pixels * moved);
      }
    }
    const double per_pixel = 1.0 / shape_.pixels;
    for (int c = 0; c < channels; ++c) {
      means[c] *= per_pixel;
      squares[c] = greater(squares[c] * per_pixel - means[c] * means[c], 0.0);
      means[c] += double{origin[c]} + args_.shift.at(image, c);
    }
    for (int begin = 0; begin < channels; begin += width) {
      double mean = 0, variance = 0;
      for (int c = begin; c < begin + width; ++c) mean += means[c];
      mean /= width;
      for (int c = begin; c < begin + width; ++c)
        variance += squares[c] + (means[c] - mean) * (means[c] - mean);
      const float inverse_sigma = 1 / sqrtf(static_cast<float>(variance / width) + args_.epsilon);
      for (int c = begin; c < begin + width; ++c) {
        const auto center = static_cast<float>(mean - args_.shift.at(image, c));
        args_.statistics[int64_t{image} * channels + c] = {
            center, inverse_sigma, static_cast<float>(means[c] - mean) * inverse_sigma};
        coefficients(image, kCenter)[c] = center;
        coefficients(image, kSlope)[c] = args_.gain(image, c) * inverse_sigma;
        coefficients(image, kBias)[c] = args_.bias(image, c);
      }
    }
  }

  void apply(int image, int chunk) const {
    const bool drops = args_.dropout.threshold > 0, silu = args_.silu;
    const float kept = args_.dropout.kept_factor();
    if (drops) draw_mask(image, pixels_of(chunk));
    for_each_strip(image, chunk, [&](const NormStrip& strip, auto count) DDPM_INLINE_LAMBDA {
      const Floats center = of(image, kCenter, strip, count),
                   slope = of(image, kSlope, strip, count), bias = of(image, kBias, strip, count);
      const T* x = static_cast<const T*>(args_.x[strip.source]) + strip.own;
      T* y = static_cast<T*>(args_.y) + strip.joined;
      const int64_t y_stride = shape_.channels;
      const uint8_t* mask = drops ? args_.mask + shape_.mask_at(image, strip.channel) : nullptr;
      for (int64_t p = strip.pixels.begin; p < strip.pixels.end; ++p) {
        Floats z = slope * (load_ahead(x, strip.own_stride, count) - center) + bias;
        if (silu) z = cpu::silu_of(z);
        if (drops) z *= dropout_factors(mask + p, strip.channel, count, kept);
        __builtin_prefetch(y + kStripPixels * y_stride, 1);
        store_vector(y, z, count);
        x += strip.own_stride;
        y += y_stride;
      }
    });
  }

  void start(int /*image*/) const {}
  void finish(int /*image*/) const {}

 private:
  enum { kPivot, kPlain, kSquares };
  enum { kCenter, kSlope, kBias };

  // As Dropout::factors and Dropout::kept_bits would, but many pixels at once.
  void draw_mask(int image, Range pixels) const {
    const Random random = args_.dropout.key.of_image(image);
    const uint32_t threshold = args_.dropout.threshold, packs = shape_.channels / kPack;
    for (uint32_t pack = 0; pack < packs; ++pack) {
      uint8_t* bytes = args_.mask + shape_.mask_at(image, pack * kPack);
      cpu::for_each_vector(pixels.size(), [&](int64_t first, int count) {
        uint32_t kept[cpu::kVectorWidth];
        const auto pixel = static_cast<uint32_t>(pixels.begin + first);
#pragma omp simd simdlen(cpu::kVectorWidth)
        for (int i = 0; i < cpu::kVectorWidth; ++i)
          kept[i] = kept_of(random, (pixel + i) * packs + pack, threshold);
        for (int i = 0; i < count; ++i) bytes[pixel + i] = kept[i];
      });
    }
  }

  static DDPM_INLINE uint32_t kept_of(const Random& random, uint32_t draw, uint32_t threshold) {
    const RandomBits drawn = random.bits(draw);
    const auto two = [&](int word) {
      return (uint32_t{(drawn.word[word] & 0xffffU) >= threshold} |
              uint32_t{drawn.word[word] >> 16 >= threshold} << 1)
             << 2 * word;
    };
    return two(0) | two(1) | two(2) | two(3);
  }

  GroupNorm args_;
  std::vector<uint8_t> own_mask_;
};

// dz waits in dx between the passes.
template <class T>
class BackwardRows : public NormRows {
 public:
  explicit BackwardRows(const GroupNormBackward& args) : NormRows(args.shape), args_(args) {}

  void sum(int image, int chunk) const {
    const bool drops = args_.dropout.threshold > 0, silu = args_.silu;
    const float kept = args_.dropout.kept_factor();
    for_each_strip(image, chunk, [&](const NormStrip& strip, auto count) DDPM_INLINE_LAMBDA {
      const Floats center = of(image, kCenter, strip, count),
                   slope = of(image, kSlope, strip, count), bias = of(image, kBias, strip, count);
      const T* x = static_cast<const T*>(args_.x[strip.source]) + strip.own;
      const T* dy = static_cast<const T*>(args_.dy) + strip.joined;
      T* kept_dz = static_cast<T*>(args_.dx[strip.source]) + strip.own;
      const int64_t dy_stride = shape_.channels;
      const uint8_t* mask = drops ? args_.mask + shape_.mask_at(image, strip.channel) : nullptr;
      Floats plain{}, weighted{};
      for (int64_t p = strip.pixels.begin; p < strip.pixels.end; ++p) {
        const Floats centred = load_ahead(x, strip.own_stride, count) - center;
        Floats dz = load_ahead(dy, dy_stride, count);
        if (silu) dz *= cpu::silu_slope(slope * centred + bias);
        if (drops) dz *= dropout_factors(mask + p, strip.channel, count, kept);
        plain += dz;
        weighted += dz * centred;
        __builtin_prefetch(kept_dz + kStripPixels * strip.own_stride, 1);
        store_vector(kept_dz, dz, count);
        x += strip.own_stride;
        kept_dz += strip.own_stride;
        dy += dy_stride;
      }
      add_to(sums(image, chunk, kPlain), strip, plain, count);
      add_to(sums(image, chunk, kWeighted), strip, weighted, count);
    });
  }

  void start(int image) const {
    for (int c = 0; c < shape_.channels; ++c) {
      const ChannelStatistics& own = statistics(image, c);
      coefficients(image, kCenter)[c] = own.center;
      coefficients(image, kSlope)[c] = args_.gain(image, c) * own.inverse_sigma;
      coefficients(image, kBias)[c] = args_.bias(image, c);
    }
  }

  // For dx = slope·dz + pull·(x − center) + bias.
  void combine(int image) const {
    const float *plain = add_chunks(image, kPlain), *weighted = add_chunks(image, kWeighted);
    const int width = shape_.group_width();
    const float per_value = 1 / (static_cast<float>(shape_.pixels) * width);
    for (int begin = 0; begin < shape_.channels; begin += width) {
      const float inverse_sigma = statistics(image, begin).inverse_sigma;
      float mean_g = 0, mean_g_x_hat = 0;
      for (int c = begin; c < begin + width; ++c) {
        mean_g += args_.gain(image, c) * plain[c] * per_value;
        mean_g_x_hat += coefficients(image, kSlope)[c] * weighted[c] * per_value;
      }
      for (int c = begin; c < begin + width; ++c) {
        args_.write_channel_gradients(image, c, plain[c], weighted[c] * inverse_sigma, mean_g,
                                      mean_g_x_hat);
        coefficients(image, kPull)[c] = -mean_g_x_hat * inverse_sigma * inverse_sigma;
        coefficients(image, kBias)[c] = -mean_g * inverse_sigma;
      }
    }
  }

  void apply(int image, int chunk) const {
    for_each_strip(image, chunk, [&](const NormStrip& strip, auto count) DDPM_INLINE_LAMBDA {
      const Floats center = of(image, kCenter, strip, count),
                   slope = of(image, kSlope, strip, count), bias = of(image, kBias, strip, count),
                   pull = of(image, kPull, strip, count);
      const auto* x = static_cast<const T*>(args_.x[strip.source]);
      const auto* first_addend = static_cast<const T*>(args_.addends[strip.source][0]);
      const auto* second_addend = static_cast<const T*>(args_.addends[strip.source][1]);
      auto* dx = static_cast<T*>(args_.dx[strip.source]);
      Floats total{};
      for (int64_t p = 0, at = strip.own; p < strip.pixels.size(); ++p, at += strip.own_stride) {
        Floats out = slope * load_vector(dx + at, count) +
                     (pull * (load_vector(x + at, count) - center) + bias);
        if (first_addend) out += load_ahead(first_addend + at, strip.own_stride, count);
        if (second_addend) out += load_ahead(second_addend + at, strip.own_stride, count);
        store_vector(dx + at, out, count);
        total += out;
      }
      add_to(sums(image, chunk, kOfDx), strip, total, count);
    });
  }

  void finish(int image) const {
    const float* total = add_chunks(image, kOfDx);
    for (int c = 0; c < shape_.channels; ++c)
      args_.dx_sums[shape_.source_of(c)][shape_.in_source(image, c)] = total[c];
  }

 private:
  enum { kPlain, kWeighted, kOfDx };
  enum { kCenter, kSlope, kBias, kPull };

  const ChannelStatistics& statistics(int image, int c) const {
    return args_.statistics[int64_t{image} * shape_.channels + c];
  }

  GroupNormBackward args_;
};

}  // namespace

void by_rows(Device& device, const GroupNorm& args) {
  with_float_type(args.shape.type, [&]<class T>(T) {
    ForwardRows<T> work(args);
    work.run(device.threads, work);
  });
}

void by_rows(Device& device, const GroupNormBackward& args) {
  with_float_type(args.shape.type, [&]<class T>(T) {
    BackwardRows<T> work(args);
    work.run(device.threads, work);
  });
}

}  // namespace ddpm::kernels
