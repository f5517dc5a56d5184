// cuDNN's backend API has one kind of object: a descriptor, which is given attributes, is
// finalised, and can then be read or given to another descriptor.
#pragma once

#include <cudnn.h>

#include <memory>
#include <vector>

namespace ddpm::cuda {

void check_cudnn(cudnnStatus_t status, const char* action);

// The tag that cuDNN wants beside a value of each type.
constexpr auto attribute_type(int64_t /*value*/) { return CUDNN_TYPE_INT64; }
constexpr auto attribute_type(float /*value*/) { return CUDNN_TYPE_FLOAT; }
constexpr auto attribute_type(bool /*value*/) { return CUDNN_TYPE_BOOLEAN; }
constexpr auto attribute_type(char /*value*/) { return CUDNN_TYPE_CHAR; }
constexpr auto attribute_type(const void* /*value*/) { return CUDNN_TYPE_VOID_PTR; }
constexpr auto attribute_type(cudnnHandle_t /*value*/) { return CUDNN_TYPE_HANDLE; }
constexpr auto attribute_type(cudnnDataType_t /*value*/) { return CUDNN_TYPE_DATA_TYPE; }
constexpr auto attribute_type(cudnnConvolutionMode_t /*value*/) {
  return CUDNN_TYPE_CONVOLUTION_MODE;
}
constexpr auto attribute_type(cudnnPointwiseMode_t /*value*/) { return CUDNN_TYPE_POINTWISE_MODE; }
constexpr auto attribute_type(cudnnBackendHeurMode_t /*value*/) { return CUDNN_TYPE_HEUR_MODE; }
constexpr auto attribute_type(cudnnBackendKnobType_t /*value*/) { return CUDNN_TYPE_KNOB_TYPE; }
constexpr auto attribute_type(cudnnBackendNumericalNote_t /*value*/) {
  return CUDNN_TYPE_NUMERICAL_NOTE;
}
constexpr auto attribute_type(cudnnBackendBehaviorNote_t /*value*/) {
  return CUDNN_TYPE_BEHAVIOR_NOTE;
}

// Copies refer to the same descriptor. It keeps alive the descriptors that it was made from.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind);

  cudnnBackendDescriptor_t raw() const { return state_->raw; }

  template <class T>
  Descriptor& set_list(Attribute attribute, const std::vector<T>& values) {
    return set_raw(attribute, attribute_type(T{}), std::ssize(values), values.data());
  }
  template <class T>
  Descriptor& set(Attribute attribute, T value) {
    return set_raw(attribute, attribute_type(T{}), 1, &value);
  }
  Descriptor& set_parts(Attribute attribute, const std::vector<Descriptor>& parts);
  Descriptor& set_part(Attribute attribute, const Descriptor& part) {
    return set_parts(attribute, {part});
  }

  // `action` completes "cuDNN could not ...".
  Descriptor& finalize(const char* action);
  // False where cuDNN answers "not supported".
  bool finalize_if_supported(const char* action);

  template <class T>
  std::vector<T> get_list(Attribute attribute, int64_t most) const {
    std::vector<T> values(most);
    values.resize(get_raw(attribute, attribute_type(T{}), most, values.data()));
    return values;
  }
  template <class T>
  T get(Attribute attribute) const {
    T value{};
    get_raw(attribute, attribute_type(T{}), 1, &value);
    return value;
  }
  int64_t count_parts(Attribute attribute) const {
    return get_raw(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  }
  std::vector<Descriptor> get_parts(Attribute attribute, cudnnBackendDescriptorType_t kind,
                                    int64_t most) const;

 private:
  struct State {
    cudnnBackendDescriptor_t raw = nullptr;
    std::vector<std::shared_ptr<State>> sources;
    ~State();
  };

  Descriptor& set_raw(Attribute attribute, cudnnBackendAttributeType_t type, int64_t count,
                      const void* values);
  // Returns the number of values.
  int64_t get_raw(Attribute attribute, cudnnBackendAttributeType_t type, int64_t most,
                  void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace ddpm::cuda
