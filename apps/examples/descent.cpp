// Gradient descent finds the 3×3 filter that turns pictures into their edges.
//
//   descent DATA OUT.png      rows: the pictures, five guesses along the way, the edges
#include <iostream>

#include "engine/data/dataset.h"
#include "engine/io/files.h"

using namespace ddpm;

int main(int count, char** words) try {
  if (count != 3) throw Error("usage: descent DATA OUT.png");
  const Dataset data = load_data({.path = words[1], .channels = 1}).train.head(12);
  std::vector<float> rows = data.floats(0, data.count());
  const Tensor x = Tensor::from(rows, {data.count(), data.shape.height, data.shape.width, 1});
  const auto add_row = [&](const Tensor& images) {
    for (const float value : images.to_vector()) rows.push_back(value);
  };
  const Tensor edges = conv2d(x, Tensor::from({0, -1, 0, -1, 4, -1, 0, -1, 0}, {1, 3, 3, 1}), {});

  Tensor filter = Tensor::zeros({1, 3, 3, 1});
  for (int step = 1, shown = 1; step <= 256; ++step) {
    const Tensor w = filter.requires_grad(), guess = conv2d(x, w, {}), error = guess - edges;
    const Tensor loss = mean(error * error);
    loss.backward();
    filter = w.detach() - 0.15F * w.grad();
    if (step < shown) continue;
    shown *= 4;
    std::cout << "step " << step << ": loss " << loss << "\n";
    add_row(guess);
  }
  add_row(edges);
  std::cout << "filter " << filter.reshape({3, 3}) << "\n";
  save_images(words[2], rows, data.shape, static_cast<int>(data.count()));
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
