// Tensors: contiguous, row-major arrays on a device.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "kernels/devices/open_device.h"

namespace ddpm {

// The device on which this thread's tensors are made and its ops run. It starts as the CPU.
const std::shared_ptr<Device>& current_device();
void set_current_device(std::shared_ptr<Device> device);

using Shape = std::vector<int64_t>;
int64_t element_count(const Shape& shape);
std::string describe(const Shape& shape);

struct Storage;
struct Node;

// A handle: copies share the values and the place in the autograd graph. A default-constructed
// tensor is "absent", which is how optional operands are left out.
class Tensor {
 public:
  Tensor() = default;

  // Uninitialised, for an op's result. While a Program records, this makes a temporary: a tensor
  // with no memory of its own, only a place in the program's arena while launches use it.
  static Tensor empty(Shape shape, DType type = DType::f32);
  // These tensors have memory of their own, even if made while a Program records.
  static Tensor zeros(Shape shape, DType type = DType::f32);
  static Tensor from(const std::vector<float>& values, Shape shape, DType type = DType::f32);
  static Tensor from_ints(const std::vector<int32_t>& values);
  static Tensor randn(Shape shape, uint64_t seed, DType type = DType::f32);

  explicit operator bool() const { return storage_ != nullptr; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  // A negative axis counts from the last.
  int64_t dim(int axis) const;
  int64_t count() const;
  DType type() const { return type_; }
  size_t bytes() const { return count() * size_of(type_); }

  // The same memory under another shape, in which one −1 stands for whatever length is left.
  Tensor reshape(Shape shape) const;
  // The same memory, outside the autograd graph.
  Tensor detach() const;
  // Part of the same memory, outside the autograd graph. It must start on a 16-byte boundary.
  Tensor view(int64_t first, Shape shape) const;
  // Gives a temporary tensor its own memory, so that it can be read after the program has run.
  Tensor keep() const;

  // Reading and writing wait for the device, and are never recorded.
  std::vector<float> to_vector() const;
  float item() const;
  void download(void* host) const;
  void upload(const void* host) const;

  // A leaf of the autograd graph with these values.
  Tensor requires_grad() const;
  bool needs_grad() const { return node_ != nullptr; }
  // Adds to every leaf's gradient the derivative of this scalar, or of Σ weights·this.
  // A Program chooses between adding and overwriting when it records. If the leaf had no gradient,
  // being new or after `zero_grad`, every replay overwrites. If it had one, every replay adds.
  void backward() const;
  void backward(const Tensor& weights) const;
  // A leaf's gradient; always fp32.
  Tensor grad() const;
  // The next `backward` overwrites this leaf's gradient instead of adding to it.
  void zero_grad() const;

 private:
  friend struct TensorInternals;

  std::shared_ptr<Storage> storage_;
  size_t offset_ = 0;  // bytes
  Shape shape_;
  DType type_ = DType::f32;
  std::shared_ptr<Node> node_;
};

// "f32[2, 3]"
std::string describe(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace ddpm
