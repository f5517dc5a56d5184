// The images that are scored, by the split and the count that are asked for, and by what the model
// was trained on.
#pragma once

#include "models/model_spec.h"
#include "models/quality/evaluate.h"

namespace ddpm {

struct ScoredImages {
  Dataset images;
  ScoredPart part;
};

// Without a split, they are the images that the model was not trained on.
ScoredImages choose_scored_images(const Data& data, const EvalRequest& request,
                                  TrainingRecord record, const Job& job);

// With the model's rows as labels, matched by name. An image of no class of the model's gets the
// row for "no label". Nothing if that goes for all of them.
std::optional<Dataset> with_model_labels(Dataset images, const ModelSpec& spec, const Job& job);

// The same, but such data gets that row throughout.
Dataset labelled_for(Dataset images, const ModelSpec& spec, const Job& job);

}  // namespace ddpm
