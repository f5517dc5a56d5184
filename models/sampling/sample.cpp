#include "models/sampling/sample.h"

#include "models/sampling/image_sampler.h"

namespace ddpm {

Images sample(const Model& model, const SampleRequest& request, const Job& job) {
  return ImageSampler::fitting(model, plan_sampling(request, model.spec(), job), job).images(job);
}

}  // namespace ddpm
