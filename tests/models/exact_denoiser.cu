#include "tests/models/exact_denoiser.h"

#include <cmath>

#include "engine/program.h"
#include "engine/storage.h"
#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"

namespace ddpm::test {
namespace {

struct ExactDenoising {
  int64_t count, values, channels, output_channels;
  TwoGaussians data;
  Prediction prediction;
  float w;
  const double* alpha_bars;  // from t = −1
  Input x;
  const int32_t *t, *labels;
  float* out;

  DDPM_BOTH void operator()(int64_t i) const {
    const int label = labels ? labels[i / values] : 2;
    const double kept = alpha_bars[t[i / values] + 1], kept_before = alpha_bars[t[i / values]];
    const double x_t = load<1>(x, i)[0], signal = sqrt(kept), noise = sqrt(1 - kept);
    const double spread = kept * data.sigma * data.sigma + 1 - kept;
    const double from_low = x_t - signal * data.low, from_high = x_t - signal * data.high;
    const double odds_of_low = (1 - data.share_high) / data.share_high *
                               exp((from_high * from_high - from_low * from_low) / (2 * spread));
    const double high = label == 2 ? 1 / (1 + odds_of_low) : label;
    const double center = data.low + high * (data.high - data.low);
    const double x0 = center + signal * data.sigma * data.sigma / spread * (x_t - signal * center);

    const double eps = (x_t - signal * x0) / noise, alpha = kept / kept_before;
    const double mean =
        (sqrt(kept_before) * (1 - alpha) * x0 + sqrt(alpha) * (1 - kept_before) * x_t) / (1 - kept);
    const int64_t at = i / channels * output_channels + i % channels;
    out[at] = static_cast<float>(prediction == Prediction::eps  ? eps
                                 : prediction == Prediction::x0 ? x0
                                 : prediction == Prediction::v  ? signal * eps - noise * x0
                                                                : mean);
    if (output_channels > channels) out[at + channels] = w;
  }
};

void run_exact(Device& device, const ExactDenoising& args) { for_each(device, args.count, args); }

const Kernel<ExactDenoising> kExactDenoising = {"exact_denoiser", {{{"plain", run_exact}}}};

}  // namespace

Denoiser exact_denoiser(const Diffusion& diffusion, TwoGaussians data, float w) {
  std::vector<double> alpha_bars;
  for (int t = -1; t < diffusion.schedule.timesteps(); ++t) {
    alpha_bars.push_back(diffusion.schedule.alpha_bar(t));
  }
  const Tensor table = upload_records(alpha_bars);
  const Prediction prediction = diffusion.prediction;
  const int widening = diffusion.variance == Variance::learned ? 2 : 1;
  return [=](const DenoiserInput& in) {
    Shape shape = in.x.shape();
    shape.back() *= widening;
    Tensor out = Tensor::empty(shape);
    launch(kExactDenoising, [=](Operands& use) {
      return ExactDenoising{in.x.count(),
                            in.x.count() / in.x.dim(0),
                            in.x.dim(-1),
                            out.dim(-1),
                            data,
                            prediction,
                            w,
                            use.read(table).as<double>(),
                            use.read(in.x),
                            use.read(in.t).as<int32_t>(),
                            use.read(in.labels).as<int32_t>(),
                            use.write(out).as<float>()};
    });
    return out;
  };
}

}  // namespace ddpm::test
