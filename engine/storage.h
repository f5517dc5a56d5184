// The memory behind tensors, and the engine's own access to it.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "engine/tensor.h"

namespace ddpm {

// The number of the Program that this thread is recording; 0 for none.
uint64_t active_recording();

struct Storage {
  std::shared_ptr<Device> device;
  size_t bytes = 0;
  bool starts_zeroed = false;
  uint64_t temporary_of = 0;  // the recording whose arena holds it; 0 for none
  Device::Memory memory;
  bool is_loop_invariant = false;  // it stays the same through a sampler's steps, as weights do

  // Of memory of its own, allocated on first use, so that it can still grow until then.
  std::byte* address();
  // Or on the device that the current one only plans for.
  bool is_on_current_device() const;
};

struct TensorInternals {
  static Tensor make(std::shared_ptr<Storage> storage, size_t offset, Shape shape, DType type);
  static const std::shared_ptr<Storage>& storage(const Tensor& tensor) { return tensor.storage_; }
  static size_t offset(const Tensor& tensor) { return tensor.offset_; }
  static const std::shared_ptr<Node>& node(const Tensor& tensor) { return tensor.node_; }
  static Tensor with_node(Tensor tensor, std::shared_ptr<Node> node) {
    tensor.node_ = std::move(node);
    return tensor;
  }
  static std::byte* address(const Tensor& tensor);
};

// Kernels index a tensor's elements with 32 bits.
constexpr int64_t kMostElements = INT32_MAX;
struct TensorTooLarge : Error {
  using Error::Error;
};

// Plain structs on the device, such as a table of coefficients or a clock.
template <class Record>
Tensor zeroed_records(int64_t count) {
  static_assert(std::is_trivially_copyable_v<Record>);
  return Tensor::zeros({count, sizeof(Record)}, DType::u8);
}

template <class Record>
Tensor upload_records(const std::vector<Record>& records) {
  Tensor tensor = zeroed_records<Record>(std::ssize(records));
  tensor.upload(records.data());
  return tensor;
}

template <class Record>
std::vector<Record> download_records(const Tensor& tensor) {
  std::vector<Record> records(tensor.bytes() / sizeof(Record));
  tensor.download(records.data());
  return records;
}

// Makes `device` current until the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(std::shared_ptr<Device> device) : outer_(current_device()) {
    set_current_device(std::move(device));
  }
  ~DeviceScope() { set_current_device(outer_); }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  std::shared_ptr<Device> outer_;
};

}  // namespace ddpm
