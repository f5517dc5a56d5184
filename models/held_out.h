// Telling, by their content, the images that a model was trained on from those that it never saw.
#pragma once

#include "models/training_record.h"

namespace ddpm {

// Reads data as the model's was read, but for what is `given`. Where the data is that of an earlier
// release's run, its fingerprint in `record` gives way to its digests.
ReadData read_data_for(TrainingRecord& record, const DataRequest& request,
                       const DataReading& given);

// Whether an image that the record does not list was never trained on.
bool knows_every_image(const TrainingRecord& record);

// It must take the same places from the same files, at whatever size they are read.
using PartOfData = std::function<Dataset(const Data&)>;

// For each image of the part. It reads the data again for each other size or range in the record.
std::vector<bool> were_trained_on(const TrainingRecord& record, const ReadData& read,
                                  const PartOfData& part);

Dataset select_where(const Dataset& images, const std::vector<bool>& flags, bool wanted);

// Adds a new run to the record of its first weights, and leaves in `read.data.test` only images
// that neither was trained on. If the usual held-out part had been, another is chosen.
void begin_training(TrainingRecord& record, ReadData& read);
// Splits the data of a resumed run in the same way.
void resume_training(const TrainingRecord& record, ReadData& read);

}  // namespace ddpm
