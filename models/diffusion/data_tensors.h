// The tensors that hold some of a data set's images on the device, with all that belongs to each.
#pragma once

#include <functional>
#include <vector>

#include "engine/data/dataset.h"
#include "models/diffusion/objective.h"

namespace ddpm {

// Room for `count` of them.
TrainingImages blank_tensors(const Dataset& data, int64_t count, bool with_labels);

// One of those tensors. `copy` writes to the host what it holds of one of the data's images.
struct DataTensor {
  Tensor tensor;
  std::function<void(int64_t image, std::byte* to)> copy;

  size_t bytes_each() const { return tensor.bytes() / tensor.dim(0); }
};

// They refer to `data`.
std::vector<DataTensor> data_tensors(const Dataset& data, const TrainingImages& images);

}  // namespace ddpm
