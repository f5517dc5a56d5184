// Named parameters, and the layers that hold them.
#pragma once

#include <string>
#include <vector>

#include "engine/ops.h"

namespace ddpm {

// How a parameter's first values are drawn.
struct Init {
  enum Kind { constant, uniform, normal };
  Kind kind = constant;
  double scale = 0;  // the value, the half-width, or σ
};

// A model's parameters, laid end to end in one fp32 array, so that the optimiser and the sum over
// processes each take them in one pass. Add them all before the first is used.
class Parameters {
 public:
  struct Entry {
    std::string name;
    Shape shape;
    Init init;
    int64_t first = 0;  // in the flat array
  };

  Parameters();
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  Tensor add(const std::string& name, Shape shape, Init init);
  // One tensor whose rows are several named parameters, so that one product serves them all.
  Tensor add_stacked(std::vector<Entry> parts);

  // Each parameter's values depend only on the seed and its name.
  void initialize(uint64_t seed);

  const std::vector<Entry>& entries() const { return entries_; }
  // Not counting the zeros that align each tensor in the flat array.
  int64_t count() const;
  // Of the flat array, those zeros included.
  int64_t flat_size() const { return flat_size_; }

  Tensor values() const { return flat(values_); }
  Tensor gradients() const { return flat(gradients_); }
  // The 16-bit copy that products read; absent unless the device's precision is bf16 or fp16.
  Tensor rounded() const { return flat(rounded_); }
  // Each sets the values and their rounded copy from a whole flat array.
  void assign(const std::vector<float>& values);
  void assign(const Tensor& values);

  // Zeroes the gradients that no backward pass has written since `zero_grad`.
  void fill_missing_gradients() const;
  void zero_grad() const;

 private:
  Tensor flat(const Tensor& array) const;

  Tensor values_, gradients_, rounded_;
  int64_t flat_size_ = 0;
  std::vector<Entry> entries_;
  std::vector<Tensor> tensors_;
};

// How a layer draws its weight and bias.
struct LayerInit {
  enum Kind {
    fan_in,  // PyTorch's default: both uniform within ±1/√fan_in
    glorot,  // the weight uniform within ±√(6·gain/(fan_in + fan_out)), the bias zero
  };
  Kind kind = fan_in;
  double gain = 1;
};

class Linear {
 public:
  struct Part {
    std::string name;
    int outputs;
  };

  Linear(Parameters& parameters, const std::string& name, int inputs, int outputs,
         LayerInit init = {});
  // Several layers on one input, as one product with their outputs side by side.
  Linear(Parameters& parameters, const std::vector<Part>& parts, int inputs, LayerInit init = {});

  Tensor operator()(const Joined& x, const Tensor& residual = {}) const {
    return linear(x, weight, bias, residual);
  }

  Tensor weight, bias;
};

class Conv2d {
 public:
  Conv2d(Parameters& parameters, const std::string& name, int inputs, int outputs, int kernel = 3,
         LayerInit init = {});

  Tensor operator()(const Tensor& x, const ConvOptions& options = {}) const {
    return conv2d(x, weight, bias, options);
  }

  Tensor weight, bias;
};

class GroupNorm {
 public:
  GroupNorm(Parameters& parameters, const std::string& name, int channels, int group_count,
            float added_to_variance = 1e-5F);

  Tensor operator()(const Joined& x, const GroupNormOptions& options = {}) const {
    return group_norm(x, weight, bias, groups, epsilon, options);
  }

  Tensor weight, bias;
  int groups;
  float epsilon;
};

class Embedding {
 public:
  Embedding(Parameters& parameters, const std::string& name, int entries, int width);

  Tensor operator()(const Tensor& indices) const { return embedding(weight, indices); }

  Tensor weight;
};

}  // namespace ddpm
