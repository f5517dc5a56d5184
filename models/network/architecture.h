// A kind of network, such as the U-Net. Once it is registered, its models train, sample, score and
// fine-tune as any other's do. docs/library.md goes through an example.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/image_shape.h"
#include "engine/nn.h"
#include "models/diffusion/denoiser.h"

namespace ddpm {

// A network's config.json. The library sets the keys that every network has, to suit the data.
struct NetworkConfig {
  std::string architecture = std::string();  // its _class_name
  std::string settings = "{}";               // the architecture's own keys, as a JSON object

  // Of its input, with any condition's channels. The sides are 0 if they are not known.
  ImageShape image = ImageShape();
  int output_channels = 0;  // those of x_t, or twice as many for a learned variance
  std::optional<int> label_rows = std::nullopt;  // the last stands for "no label"
  double dropout = 0;
  // The last layer of each branch starts all but zero, as in Ho's networks. It is not stored.
  bool starts_near_zero = false;

  // One of the settings. It throws if the key is missing, or the value is not in this range.
  int integer(const std::string& key, int least, int most) const;
};

// A network with a name, and how it is best trained.
struct Preset {
  std::string name;
  NetworkConfig network;  // sized for the data that it is known from; registering names its class
  // Options of training, as lines of TOML: under every recipe, and what the fast one changes. With
  // `recipe = "fast"` among the first, that one is the default.
  std::string recipe = std::string(), fast_recipe = std::string();
  Variance variance = Variance::small;
};

// Only `name` and `build` must be set.
struct Architecture {
  std::string name;  // diffusers' _class_name
  // Adds the network's parameters, and gives them no values yet.
  std::function<Denoiser(Parameters&, const NetworkConfig&)> build;
  std::vector<Preset> presets = std::vector<Preset>();

  // The sides of an image must divide by this.
  std::function<int(const NetworkConfig&)> side_multiple = nullptr;
  bool needs_square_images = false;
  // How the names start of the layers that meet pixels or labels. Muon leaves those to Adam.
  std::vector<std::string> outer_layers = std::vector<std::string>();
  // How the names end of the parameters with a row for each label. Fine-tuning on other classes
  // rearranges them, and Muon leaves them to Adam too.
  std::string label_table = std::string();
  // Fine-tuning can drop the labels only with one of these: a bias that a label's row is added to,
  // or a network that reads the one row of its table when it is given no labels.
  std::string label_bias = std::string();
  bool reads_table_without_labels = false;
  // The weight that meets the input, whose channels vary fastest in it. Fine-tuning can change the
  // conditions only with this.
  std::string input_weight = std::string();

  // The network's folder within a model's, and the Python library that has its class.
  std::string component = "network", library = "ddpm";
  // Checks the text of a config.json, and returns it with every default filled in. The other
  // arguments are the file's name, and someone to tell of unknown keys.
  std::function<std::string(const std::string&, const std::string&,
                            const std::function<void(const std::string&)>&)>
      complete_config = nullptr;
  // From a tensor's name in a file to its parameter's, where the two can differ.
  std::function<std::string(std::string)> parameter_name = nullptr;
};

}  // namespace ddpm
