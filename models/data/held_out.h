// Telling, by their content, the images that a model was trained on from those that it never saw.
#pragma once

#include "models/data/training_record.h"

namespace ddpm {

// Where this is the data of an earlier release's run, its fingerprint gives way to its digests.
bool recognise_by_fingerprint(TrainingRecord& record, const Data& data, const Job& job);

// Whether an image that the record does not list was never trained on.
bool knows_every_image(const TrainingRecord& record);

// For each image. It reads the data again for each other size or range in the record.
std::vector<bool> were_trained_on(const TrainingRecord& record, const Dataset& images,
                                  const Job& job);

// Before a model is fine-tuned. If it was trained on the usual held-out part, another is chosen.
void choose_held_out_anew(TrainingRecord& record, Data& data, const Job& job);
// Splits the data of a resumed run in the same way.
void split_as_before(const TrainingRecord& record, Data& data, const Job& job);

// Adds a new run to the record of its first weights.
void record_training(TrainingRecord& record, const Data& data, const Job& job);
// The test images that are not in the record of this run. There may be none.
Dataset untrained_test_images(const TrainingRecord& record, const Data& data, const Job& job);

}  // namespace ddpm
