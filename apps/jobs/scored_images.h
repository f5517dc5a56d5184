// The images that `eval` takes of its data, by --split, --count and what the model was trained on.
#pragma once

#include "apps/jobs/evaluate.h"

namespace ddpm {

struct ScoredImages {
  Dataset images;
  ScoredPart part;
};

// Without a --split, `usual_split` holds, or else the images that the model was not trained on.
ScoredImages choose_scored_images(const EvalRequest& request, PipelineFolder* model,
                                  ImageShape shape, int64_t count,
                                  const std::optional<std::string>& usual_split, const Job& job);

// With the model's rows as labels, matched by name. An image of no class of the model's gets the
// row for "no label". Nothing if that goes for all of them.
std::optional<Dataset> with_model_labels(Dataset images, const ModelSpec& spec, const Job& job);

}  // namespace ddpm
