#include "engine/tensor.h"

#include <algorithm>
#include <ostream>

#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/core/random.h"

namespace ddpm {
namespace {

thread_local std::shared_ptr<Device> this_threads_device;

Tensor on_new_storage(Shape shape, DType type, bool zeroed, uint64_t temporary_of) {
  const size_t bytes = element_count(shape) * size_of(type);
  auto storage = std::make_shared<Storage>(Storage{current_device(), bytes, zeroed, temporary_of});
  return TensorInternals::make(std::move(storage), 0, std::move(shape), type);
}

template <class T>
std::vector<float> widened_values(const Tensor& tensor) {
  const std::vector<T> stored = download_records<T>(tensor);
  std::vector<float> values(stored.size());
  std::ranges::transform(stored, values.begin(), [](T x) { return static_cast<float>(x); });
  return values;
}

}  // namespace

const std::shared_ptr<Device>& current_device() {
  if (!this_threads_device) this_threads_device = open_device({.name = "cpu"});
  return this_threads_device;
}

void set_current_device(std::shared_ptr<Device> device) { this_threads_device = std::move(device); }

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (int64_t size : shape) {
    DDPM_REQUIRE(size > 0 && size <= (int64_t{1} << 48) / count,
                 "a tensor cannot have the shape {}", describe(shape));
    count *= size;
  }
  return count;
}

std::string describe(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

std::byte* Storage::address() {
  DDPM_REQUIRE(temporary_of == 0,
               "this tensor is a temporary of a program: call keep() on it while recording");
  if (!memory) {
    memory = device->allocate(bytes);
    if (starts_zeroed) device->zero(memory.get(), bytes);
  }
  return static_cast<std::byte*>(memory.get());
}

Tensor TensorInternals::make(std::shared_ptr<Storage> storage, size_t offset, Shape shape,
                             DType type) {
  Tensor tensor;
  tensor.storage_ = std::move(storage);
  tensor.offset_ = offset;
  tensor.shape_ = std::move(shape);
  tensor.type_ = type;
  return tensor;
}

std::byte* TensorInternals::address(const Tensor& tensor) {
  DDPM_REQUIRE(tensor, "an absent tensor has no values");
  return tensor.storage_->address() + tensor.offset_;
}

Tensor Tensor::empty(Shape shape, DType type) {
  if (element_count(shape) > kMostElements) {
    throw TensorTooLarge("a tensor of shape " + describe(shape) + " has over 2^31 elements");
  }
  return on_new_storage(std::move(shape), type, false, active_recording());
}

Tensor Tensor::zeros(Shape shape, DType type) {
  return on_new_storage(std::move(shape), type, true, 0);
}

Tensor Tensor::from(const std::vector<float>& values, Shape shape, DType type) {
  DDPM_REQUIRE(std::ssize(values) == element_count(shape), "{} values do not fill the shape {}",
               values.size(), describe(shape));
  Tensor tensor = on_new_storage(std::move(shape), type, false, 0);
  with_float_type(type, [&](auto zero) {
    const std::vector<decltype(zero)> stored(values.begin(), values.end());
    tensor.upload(stored.data());
  });
  return tensor;
}

Tensor Tensor::from_ints(const std::vector<int32_t>& values) {
  Tensor tensor = on_new_storage({std::ssize(values)}, DType::i32, false, 0);
  tensor.upload(values.data());
  return tensor;
}

Tensor Tensor::randn(Shape shape, uint64_t seed, DType type) {
  std::vector<float> values(element_count(shape));
  Random{seed, 0, 0, 0}.fill_normal(values);
  return from(values, std::move(shape), type);
}

int64_t Tensor::dim(int axis) const {
  DDPM_REQUIRE(axis >= -rank() && axis < rank(), "the shape {} has no axis {}", describe(shape_),
               axis);
  return shape_[axis < 0 ? axis + rank() : axis];
}

int64_t Tensor::count() const { return storage_ ? element_count(shape_) : 0; }

Tensor Tensor::detach() const { return TensorInternals::with_node(*this, nullptr); }

Tensor Tensor::view(int64_t first, Shape shape) const {
  DDPM_REQUIRE(
      first >= 0 && first + element_count(shape) <= count() && first * size_of(type_) % 16 == 0,
      "no aligned view {} starts at element {} of {}", describe(shape), first, describe(shape_));
  return TensorInternals::make(storage_, offset_ + first * size_of(type_), std::move(shape), type_);
}

Tensor Tensor::keep() const {
  DDPM_REQUIRE(
      storage_ && (!storage_->temporary_of || storage_->temporary_of == active_recording()),
      "keep() must be called on a tensor while its program records");
  storage_->temporary_of = 0;
  return *this;
}

void Tensor::download(void* host) const {
  const std::byte* from = TensorInternals::address(*this);
  storage_->device->download(host, from, bytes());
}

void Tensor::upload(const void* host) const {
  std::byte* to = TensorInternals::address(*this);
  storage_->device->upload(to, host, bytes());
}

std::vector<float> Tensor::to_vector() const {
  switch (type_) {
    case DType::bf16:
      return widened_values<bf16>(*this);
    case DType::f16:
      return widened_values<f16>(*this);
    case DType::i32:
      return widened_values<int32_t>(*this);
    case DType::u8:
      return widened_values<uint8_t>(*this);
    case DType::u16:
      return widened_values<uint16_t>(*this);
    default:
      return download_records<float>(*this);
  }
}

float Tensor::item() const {
  DDPM_REQUIRE(count() == 1, "item() needs one value, not the shape {}", describe(shape_));
  return to_vector()[0];
}

std::string describe(const Tensor& tensor) {
  return tensor ? name_of(tensor.type()) + describe(tensor.shape()) : "absent";
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  constexpr int64_t kShown = 32;
  out << describe(tensor);
  if (!tensor) return out;
  const std::vector<float> values = tensor.to_vector();
  out << " {";
  for (int64_t i = 0; i < std::min(kShown, tensor.count()); ++i) {
    out << (i > 0 ? ", " : "") << values[i];
  }
  return out << (tensor.count() > kShown ? ", ...}" : "}");
}

}  // namespace ddpm
