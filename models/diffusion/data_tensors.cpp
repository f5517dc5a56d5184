#include "models/diffusion/data_tensors.h"

#include <cstring>

namespace ddpm {

TrainingImages blank_tensors(const Dataset& data, int64_t count, bool with_labels) {
  const auto room_for = [&](const Dataset& images) {
    const auto [height, width, channels] = images.shape;
    return Tensor::zeros({count, height, width, channels}, images.type);
  };
  TrainingImages images = {room_for(data)};
  if (with_labels) images.labels = Tensor::zeros({count}, DType::i32);
  if (data.condition) images.condition = room_for(*data.condition);
  if (!data.columns.empty()) images.numbers = Tensor::zeros({count, std::ssize(data.columns)});
  return images;
}

std::vector<DataTensor> data_tensors(const Dataset& data, const TrainingImages& images) {
  std::vector<DataTensor> all;
  const auto add = [&](const Tensor& tensor, const auto& copy) {
    if (tensor) all.push_back({tensor, copy});
  };
  add(images.pixels, [&data](int64_t image, std::byte* to) { data.copy_images(image, 1, to); });
  add(images.labels, [&data](int64_t image, std::byte* to) {
    std::memcpy(to, &data.labels.at(image), sizeof(int32_t));
  });
  add(images.condition,
      [&data](int64_t image, std::byte* to) { data.condition->copy_images(image, 1, to); });
  add(images.numbers, [&data](int64_t image, std::byte* to) {
    const std::vector<float> numbers = data.standard_numbers(image, 1);
    std::memcpy(to, numbers.data(), numbers.size() * sizeof(float));
  });
  return all;
}

}  // namespace ddpm
