#include "apps/jobs/inspect_data.h"

#include <algorithm>

#include "apps/common/overwrites.h"
#include "engine/io/images.h"
#include "kernels/core/random.h"
#include "models/diffusion/names.h"
#include "models/diffusion/scheduler_json.h"

namespace ddpm {
namespace {

constexpr int kMoments = 11;

// Each moment follows from the one before by a single long step.
void write_forward_path(const Schedule& schedule, std::vector<float> x, Random random,
                        ImageWriter& writer) {
  writer.append(x);
  std::vector<float> noise(x.size());
  int earlier = -1;
  for (int moment = 1; moment < kMoments; ++moment) {
    const int t = moment * schedule.timesteps() / (kMoments - 1) - 1;
    const double beta = schedule.beta(t, std::exchange(earlier, t));
    random.step = moment;
    random.fill_normal(noise);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = std::sqrt(1 - beta) * x[i] + std::sqrt(beta) * noise[i];
    writer.append(x);
  }
}

// The classes take turns to give an image, so that even a small one is seen. A round that is not
// whole is spread over them, and so are the images of data without labels.
Dataset from_each_class(const Dataset& images, int64_t count) {
  std::vector<std::vector<int32_t>> rounds(1);
  std::vector<size_t> given(images.class_names.size());
  for (int32_t i = 0; i < images.count(); ++i) {
    const size_t round = images.labels.empty() ? 0 : given[images.labels[i]]++;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(i);
  }
  std::vector<int32_t> picked;
  for (const std::vector<int32_t>& round : rounds) {
    const int64_t taken = std::min(std::ssize(round), count - std::ssize(picked));
    for (int64_t i = 0; i < taken; ++i) picked.push_back(round[i * std::ssize(round) / taken]);
  }
  std::sort(picked.begin(), picked.end());
  return images.select(picked);
}

}  // namespace

Dataset inspect_data(const DataInspection& request, const Job& job) {
  DDPM_REQUIRE(request.out || !request.noised, "--noised needs --out");
  ScheduleOptions betas = request.betas;
  betas.kind = kSchedules.parse(request.schedule, "--schedule");
  const Schedule schedule(betas);
  if (request.noised) warn_of_schedule(schedule, job.notice);
  set_current_device(open_device(
      {.name = "cpu", .threads = static_cast<int>(request.device.threads.value_or(0))}));
  Outputs outputs;
  outputs.add("--out", request.out);
  outputs.spare_data(request.data);
  const bool is_grid = request.out && Path(*request.out).extension() == ".png";
  const auto pick = [&](const Dataset& from, int64_t count) {
    if (is_grid && !request.pick && count < from.count()) return from_each_class(from, count);
    return pick_images(from, count, request.pick.value_or("first"), request.seed, job);
  };
  Dataset images = pick(choose_split(load_data(request.data, {}, job), request.split),
                        request.count.value_or(INT32_MAX));
  if (!request.out || job.group.rank() != 0) return images;

  const int64_t usual = request.noised ? 8 : is_grid ? 64 : images.count();
  const Dataset drawn = pick(images, request.count.value_or(usual));
  const int64_t count = drawn.count();
  const auto writer =
      open_image_writer(*request.out, images.shape, count * (request.noised ? kMoments : 1),
                        request.noised ? kMoments : 0);
  for (uint32_t i = 0; i < count; ++i) {
    if (request.noised) {
      write_forward_path(schedule, drawn.floats(i, 1), {request.seed, 0, 0, i}, *writer);
    } else {
      writer->append(drawn.floats(i, 1));
    }
  }
  writer->finish();
  return images;
}

}  // namespace ddpm
