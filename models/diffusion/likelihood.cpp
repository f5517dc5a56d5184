#include "models/diffusion/likelihood.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

#include "engine/autograd.h"
#include "engine/storage.h"
#include "kernels/cluster/shared_failure.h"
#include "kernels/core/check.h"
#include "models/diffusion/data_tensors.h"
#include "models/diffusion/launches.h"

namespace ddpm {
namespace {

double mean_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double standard_error_of(const std::vector<double>& values) {
  const double mean = mean_of(values), count = static_cast<double>(values.size());
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return count > 1 ? std::sqrt(squares / (count - 1) / count) : NAN;
}

// t is spread evenly, so it adds no error, though it explains most of the scatter. Each draw is
// therefore measured against the others of about its t. `losses` and `images` go by rising t.
double standard_error_of_loss(std::span<const double> losses, const std::vector<int64_t>& images,
                              int64_t image_count) {
  const int64_t draws = std::ssize(losses), runs = std::max<int64_t>(draws / 10, 1);
  std::vector<double> by_image(std::min(image_count, draws));
  for (int64_t run = 0; run < runs; ++run) {
    const int64_t first = run * draws / runs, end = (run + 1) * draws / runs;
    const double usual = mean_of(losses.subspan(first, end - first));
    const auto length = static_cast<double>(end - first);
    // The run's mean has taken up one degree of freedom.
    const double weight = std::sqrt(length / (length - 1)) * static_cast<double>(by_image.size()) /
                          static_cast<double>(draws);
    for (int64_t i = first; i < end; ++i) by_image[images[i]] += weight * (losses[i] - usual);
  }
  return standard_error_of(by_image);
}

}  // namespace

Scorer::Scorer(const Denoiser& denoiser, const Diffusion& diffusion, Dataset data,
               const ScoringOptions& options)
    : diffusion_(diffusion),
      data_(std::move(data)),
      options_(options),
      randomness_(options.seed),
      images_(blank_tensors(data_, options.batch, options.with_labels)),
      t_(Tensor::zeros({options.batch}, DType::i32)),
      program_([&] { record(denoiser); }) {}

void Scorer::record(const Denoiser& denoiser) {
  diffusion_.check();
  const bool bound = options_.metric == Metric::bpd;
  DDPM_REQUIRE(!bound || data_.type == DType::u8,
               "bits per dimension are defined for 8-bit data, and this data is {}",
               name_of(data_.type));
  DDPM_REQUIRE(
      !bound || !diffusion_.schedule.is_flow(),
      "bits per dimension come from the variational bound, which a flow model does not have");
  const NoGrad no_grad;
  Randomness randomness = randomness_;
  const NoisedBatch batch =
      noise_add(forward_table(diffusion_), images_, {.batch = options_.batch, .shuffle = false},
                TimestepSource{t_, Tensor()}, true, randomness);
  const auto variance = variance_output(diffusion_, bound ? options_.variance : Variance::small);
  const Tensor output = denoise(
      denoiser, {batch.x_t, time_for_network(flow_time_table(diffusion_), batch.t), batch.labels},
      variance != kernels::VarianceOutput::none, batch.condition_channels());
  // One kernel gives either the bound's term or the squared error, beside a variance or not.
  const Tensor table = bound_table(diffusion_, options_.variance, bound ? 0 : 1);
  sums_ = bound_term(output, batch, table,
                     {.variance = variance, .clamp_x0 = true, .bound_weight = bound ? 1.0F : 0.0F})
              .sums.keep();
}

// For each draw in [first, end), the mean over its image's values.
std::vector<double> Scorer::score_batch(int64_t first, int64_t end,
                                        const std::function<Draw(int64_t)>& draw) {
  if (first >= end) return {};
  for (const DataTensor& part : data_tensors(data_, images_)) {
    std::vector<std::byte> bytes(part.tensor.bytes());
    for (int n = 0; n < end - first; ++n)
      part.copy(draw(first + n).image, &bytes[n * part.bytes_each()]);
    part.tensor.upload(bytes.data());
  }
  std::vector<int32_t> t(options_.batch);
  for (int n = 0; n < end - first; ++n) t[n] = draw(first + n).t;
  t_.upload(t.data());
  // Training counts its steps up from 0, so this counts down and never shares its noise.
  randomness_.set_clock(UINT32_MAX - 1 - static_cast<uint32_t>(first >> 32),
                        static_cast<uint32_t>(first));
  program_.run();

  const std::vector<float> sums = sums_.to_vector();
  std::vector<double> means(end - first);
  for (int64_t i = 0; i < std::ssize(means) * sums_.dim(1); ++i) {
    means[i / sums_.dim(1)] += sums[i] / static_cast<double>(data_.shape.values());
  }
  return means;
}

std::vector<double> Scorer::mean_by_timestep(int64_t draws,
                                             const std::function<Draw(int64_t)>& draw,
                                             ProcessGroup& group, const OnProgress& on_progress,
                                             const std::function<void(int64_t, double)>& on_score) {
  std::vector<double> sums(diffusion_.schedule.timesteps()), counts(sums.size());
  const int64_t round = int64_t{options_.batch} * group.size();
  for (int64_t done = 0; done < draws; done += round) {
    const int64_t first = done + int64_t{options_.batch} * group.rank();
    std::vector<double> own;
    share_failure(group,
                  [&] { own = score_batch(first, std::min(first + options_.batch, draws), draw); });
    const std::vector<double> all = gather_values(group, own);
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const int t = draw(done + i).t;
      sums[t] += all[i];
      counts[t] += 1;
      on_score(done + i, all[i]);
    }
    if (on_progress) on_progress(std::min(done + round, draws), draws);
  }
  for (size_t t = 0; t < sums.size(); ++t) sums[t] = counts[t] > 0 ? sums[t] / counts[t] : NAN;
  return sums;
}

Score Scorer::loss(int64_t draws, ProcessGroup& group, const OnProgress& on_progress) {
  const int timesteps = diffusion_.schedule.timesteps();
  // Shuffled, because data sorted by class would otherwise tie t to the class.
  const auto draw = [&](int64_t number) {
    const int64_t place = shuffled_image(options_.seed, number, draws);
    return Draw{number % data_.count(),
                static_cast<int>((2 * place + 1) * timesteps / (2 * draws))};
  };
  std::vector<double> losses(draws);
  std::vector<int64_t> images(draws);
  Score score{mean_by_timestep(draws, draw, group, on_progress, [&](int64_t number, double value) {
    const int64_t place = shuffled_image(options_.seed, number, draws);
    const Draw own = draw(number);
    losses[place] = value * std::pow(diffusion_.form(own.t).noise_per_m, 2);
    images[place] = own.image;
  })};
  score.standard_error = standard_error_of_loss(losses, images, data_.count());
  std::vector<bool> drawn(timesteps);
  for (int64_t place = 0; place < draws; ++place)
    drawn[(2 * place + 1) * timesteps / (2 * draws)] = true;
  for (int t = 0; t < timesteps; ++t) {
    score.by_timestep[t] *= std::pow(diffusion_.form(t).noise_per_m, 2);  // whatever is predicted
    if (drawn[t]) score.total += score.by_timestep[t];
  }
  score.total /= static_cast<double>(std::min<int64_t>(draws, timesteps));
  return score;
}

// For each image, KL(q(x_T | x0) ‖ N(0, I)), in nats a value.
std::vector<double> Scorer::prior_terms() const {
  const double alpha_bar = diffusion_.schedule.alpha_bar(diffusion_.schedule.timesteps() - 1);
  std::vector<double> terms(data_.count());
  for (int64_t image = 0; image < data_.count(); ++image) {
    double squares = 0;
    for (float x0 : data_.floats(image, 1)) squares += double{x0} * x0;
    const double mean_square = squares / static_cast<double>(data_.shape.values());
    terms[image] = (alpha_bar * (mean_square - 1) - std::log1p(-alpha_bar)) / 2;
  }
  return terms;
}

Score Scorer::bound(ProcessGroup& group, const OnProgress& on_progress) {
  const int timesteps = diffusion_.schedule.timesteps();
  const auto draw = [&](int64_t number) {
    return Draw{number / timesteps, static_cast<int>(number % timesteps)};
  };
  std::vector<double> by_image = prior_terms();
  const double prior = mean_of(by_image);
  Score score{
      mean_by_timestep(data_.count() * timesteps, draw, group, on_progress,
                       [&](int64_t number, double term) { by_image[number / timesteps] += term; })};
  score.standard_error = standard_error_of(by_image) / std::numbers::ln2;
  for (double& term : score.by_timestep) term /= std::numbers::ln2;
  score.prior = prior / std::numbers::ln2;
  score.decoder = score.by_timestep[0];
  score.steps = std::accumulate(score.by_timestep.begin() + 1, score.by_timestep.end(), 0.0);
  score.total = score.prior + score.steps + score.decoder;
  return score;
}

}  // namespace ddpm
