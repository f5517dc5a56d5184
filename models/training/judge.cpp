#include "models/training/judge.h"

#include "kernels/cluster/shared_failure.h"
#include "kernels/core/check.h"
#include "models/diffusion/reverse_table.h"
#include "models/quality/compared_sets.h"

namespace ddpm {
namespace {

// All of the data, as is the field's convention.
const Dataset& reference_of(const Data& data) {
  return data.all.count() > 0 ? data.all : data.train;
}

SamplerOptions judged_sampling(const Trainee& trainee, uint64_t seed) {
  SamplerOptions sampling = quick_sampling(trainee.diffusion, trainee.sampling);
  sampling.seed = seed;
  return sampling;
}

}  // namespace

Judge::Judge(const Trainee& trainee, const Data& data, const TrainerOptions& options,
             const Dinov2Config& network, int batch)
    : count_(options.fd_count.value_or(usual_distance_count())),
      batch_(static_cast<int>(std::min<int64_t>(batch, count_))),
      real_(random_part(reference_of(data), count_, options.seed)),
      sampler_(trainee.denoiser, trainee.diffusion, real_.shape, batch_,
               judged_sampling(trainee, options.seed), trainee.classes.has_value()),
      features_(network, std::min(batch_, usual_feature_batch())) {
  check_feature_channels(real_.shape.channels);
  DDPM_REQUIRE(real_.count() >= kLeastImages,
               "a distance needs at least {} images of the data, and there are {}", kLeastImages,
               real_.count());
  sampler_.program().prepare();
  if (!trainee.classes) return;
  const Dataset& labelled = real_.labels.empty() ? data.train : real_;
  labels_ = labels_in_shares(label_counts(labelled, *trainee.classes), count_);
  labels_.resize(count_ + batch_);  // the last batch may reach past the end
}

void Judge::load(const Dinov2Folder& folder, const OnNotice& on_notice) {
  features_.load(folder);
  on_notice_ = on_notice;
  warn_of_few_images(real_.count(), count_, folder.config().width, on_notice);
}

double Judge::distance(ProcessGroup& group, const FeatureTaker::OnProgress& on_progress) {
  // Progress counts images: the data's, and then the samples.
  const int64_t first_drawn = real_features_ ? 0 : real_.count(), total = first_drawn + count_;
  if (!real_features_) {
    real_features_ = features_.cached(
        real_, group, [&](int64_t done, int64_t /*all*/) { on_progress(done, total); }, on_notice_);
  }
  Features drawn = features_.none();
  for (int64_t done = 0; done < count_; done += int64_t{batch_} * group.size()) {
    const int64_t first = std::min(done + int64_t{batch_} * group.rank(), count_);
    if (!labels_.empty())
      sampler_.set_labels({labels_.begin() + first, labels_.begin() + first + batch_});
    std::vector<float> images =
        sampler_.draw(first, [&](int /*step*/) { on_progress(first_drawn + done, total); });
    images.resize(std::min<int64_t>(batch_, count_ - first) * real_.shape.values());
    features_.append(drawn, real_.shape, images, group);
  }
  on_progress(total, total);
  double distance = 0;
  share_failure(group, [&] {
    if (group.rank() == 0)
      distance = frechet_distance(*real_features_, drawn, current_device()->threads);
  });
  return distance;
}

}  // namespace ddpm
