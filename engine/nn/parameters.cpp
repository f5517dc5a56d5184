#include <algorithm>
#include <span>

#include "engine/nn.h"
#include "engine/ops/launches.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/core/random.h"
#include "kernels/optim/adam_ema.h"

namespace ddpm {
namespace {

constexpr int64_t kParameterAlignment = 128;  // elements: 256 bytes even in bf16
static_assert(kParameterAlignment % kernels::kRoleSpan == 0);

// The name's CRC-32. Another hash would change the weights that every seed gives.
uint32_t stream_of_name(const std::string& name) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : name) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0xedb88320U);
  }
  return ~crc;
}

void fill_initial_values(const Parameters::Entry& entry, uint64_t seed, std::span<float> values) {
  constexpr uint32_t kStepNeverReached = UINT32_MAX;
  const Random random = {seed, kStepNeverReached, stream_of_name(entry.name), 0};
  if (entry.init.kind == Init::normal) {
    random.fill_normal(values);
  } else if (entry.init.kind == Init::uniform) {
    RandomBits bits{};
    for (size_t i = 0; i < values.size(); ++i) {
      if (i % 4 == 0) bits = random.bits(i / 4);
      values[i] = 2 * Random::unit(bits.word[i % 4]) - 1;
    }
  } else {
    std::ranges::fill(values, 1.0F);
  }
  for (float& value : values) value *= static_cast<float>(entry.init.scale);
}

}  // namespace

Parameters::Parameters() : values_(Tensor::zeros({1})), gradients_(Tensor::zeros({1})) {
  TensorInternals::storage(values_)->is_loop_invariant = true;
  const DType type = current_device()->activation_type();
  if (type == DType::f32) return;
  rounded_ = Tensor::zeros({1}, type);
  TensorInternals::storage(rounded_)->is_loop_invariant = true;
}

Tensor Parameters::add(const std::string& name, Shape shape, Init init) {
  return add_stacked({{name, std::move(shape), init}});
}

Tensor Parameters::add_stacked(std::vector<Entry> parts) {
  DDPM_REQUIRE(!parts.empty() && !parts[0].shape.empty(), "a parameter needs at least one axis");
  const int64_t first = flat_size_;
  int64_t end = first;
  Shape shape = parts[0].shape;
  shape[0] = 0;
  for (Entry& part : parts) {
    DDPM_REQUIRE(std::ranges::find(entries_, part.name, &Entry::name) == entries_.end(),
                 "there is already a parameter named {}", part.name);
    DDPM_REQUIRE(part.shape.size() == shape.size() &&
                     std::equal(shape.begin() + 1, shape.end(), part.shape.begin() + 1),
                 "the rows of {} differ from those that it is stacked on", part.name);
    part.first = end;
    end += element_count(part.shape);
    shape[0] += part.shape[0];
    entries_.push_back(std::move(part));
  }
  flat_size_ = round_up(end, kParameterAlignment);

  const auto grow = [&](const Tensor& array) -> Tensor {
    if (!array) return {};
    Storage& storage = *TensorInternals::storage(array);
    DDPM_REQUIRE(!storage.memory, "{} was added after the parameters had been used",
                 entries_.back().name);
    storage.bytes = flat_size_ * size_of(array.type());
    return flat(array).view(first, shape);
  };
  return tensors_.emplace_back(make_leaf(grow(values_), grow(gradients_), grow(rounded_)));
}

Tensor Parameters::flat(const Tensor& array) const {
  if (!array) return {};
  return TensorInternals::make(TensorInternals::storage(array), 0, {flat_size_}, array.type());
}

void Parameters::initialize(uint64_t seed) {
  std::vector<float> drawn(flat_size_);
#pragma omp parallel for schedule(dynamic) num_threads(current_device()->threads)
  for (const Entry& entry : entries_) {
    fill_initial_values(entry, seed,
                        std::span(drawn).subspan(entry.first, element_count(entry.shape)));
  }
  assign(drawn);
}

int64_t Parameters::count() const {
  int64_t total = 0;
  for (const Tensor& tensor : tensors_) total += tensor.count();
  return total;
}

void Parameters::assign(const std::vector<float>& values) {
  DDPM_REQUIRE(std::ssize(values) == flat_size_, "expected {} values for the parameters, not {}",
               flat_size_, values.size());
  flat(values_).upload(values.data());
  if (rounded_) launch_combine(rounded(), {.x = flat(values_)});
}

void Parameters::assign(const Tensor& values) {
  require_alike("assign", values, flat(values_));
  launch_combine(flat(values_), {.x = values});
  if (rounded_) launch_combine(rounded(), {.x = values});
}

void Parameters::fill_missing_gradients() const {
  for (const Tensor& tensor : tensors_) {
    const GradientTarget target = gradient_target(tensor);
    if (!target.accumulate) launch_combine(target.values, {});
  }
}

void Parameters::zero_grad() const {
  for (const Tensor& tensor : tensors_) tensor.zero_grad();
}

}  // namespace ddpm
