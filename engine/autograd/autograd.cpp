#include "engine/autograd.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>
#include <utility>

#include "engine/autograd/node.h"
#include "engine/program/combine.h"
#include "engine/storage.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

thread_local bool tracking_gradients = true;

Node* node_of(const Tensor& tensor) { return TensorInternals::node(tensor).get(); }

Node& leaf_of(const Tensor& tensor) {
  DDPM_REQUIRE(tensor.needs_grad() && node_of(tensor)->leaf_gradient,
               "only a parameter, or what requires_grad() returned, holds a gradient");
  return *node_of(tensor);
}

// Every node that `root` depends on, latest first.
std::vector<std::shared_ptr<Node>> reversed_tape(const std::shared_ptr<Node>& root) {
  std::vector<std::shared_ptr<Node>> tape = {root};
  std::unordered_set<const Node*> seen = {root.get()};
  for (size_t i = 0; i < tape.size(); ++i) {
    const Node& node = *tape[i];
    DDPM_REQUIRE(node.backward || node.leaf_gradient,
                 "backward() can pass through an op only once");
    for (const auto& input : node.inputs) {
      if (seen.insert(input.get()).second) tape.push_back(input);
    }
  }
  std::ranges::stable_sort(tape, std::greater{}, [](const auto& node) { return node->order; });
  return tape;
}

Gradient total_of(const std::vector<Gradient>& parts) {
  Gradient total = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) {
    const Tensor sum = Tensor::empty(total.values.shape(), total.values.type());
    launch_combine(sum, {.x = total.values, .y = parts[i].values});
    total = {sum};
  }
  return total;
}

void run_backward(const Tensor& root, Gradient seed) {
  DDPM_REQUIRE(root.needs_grad(),
               "backward(): nothing that this tensor came from needs a gradient");
  const NoGrad no_grad;
  const auto tape = reversed_tape(TensorInternals::node(root));
  add_gradient(root, std::move(seed));
  for (const auto& node : tape) {
    const std::vector<Gradient> parts = std::exchange(node->pending, {});
    node->shared_gradient = {};
    if (node->leaf_gradient) {
      for (const Gradient& part : parts) {
        const Tensor before = std::exchange(node->written, true) ? node->leaf_gradient : Tensor{};
        launch_combine(node->leaf_gradient, {.x = part.values, .y = before});
      }
    } else {
      if (!parts.empty()) node->backward(total_of(parts));
      node->backward = nullptr;  // lets go of what the op kept
      node->inputs.clear();
    }
  }
}

}  // namespace

// Frees the graph in a loop: if each node freed its inputs, a long chain would overflow the stack.
Node::~Node() {
  backward = nullptr;  // the closure also references the inputs
  while (!inputs.empty()) {
    const std::shared_ptr<Node> input = std::move(inputs.back());
    inputs.pop_back();
    if (input.use_count() > 1) continue;
    for (auto& earlier : std::exchange(input->inputs, {})) inputs.push_back(std::move(earlier));
  }
}

NoGrad::NoGrad() : was_tracking_(std::exchange(tracking_gradients, false)) {}
NoGrad::~NoGrad() { tracking_gradients = was_tracking_; }

bool tracks_gradient(const Tensor& tensor) { return tracking_gradients && tensor.needs_grad(); }

Tensor with_gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                     std::function<void(const Gradient&)> backward) {
  static std::atomic<uint64_t> nodes_made = 0;
  if (std::ranges::none_of(inputs, tracks_gradient)) return output.detach();
  auto node = std::make_shared<Node>();
  node->order = ++nodes_made;
  node->backward = std::move(backward);
  for (const Tensor& input : inputs) {
    if (input.needs_grad()) node->inputs.push_back(TensorInternals::node(input));
  }
  return TensorInternals::with_node(output, std::move(node));
}

void add_gradient(const Tensor& tensor, Gradient gradient) {
  if (!tensor.needs_grad()) return;
  DDPM_REQUIRE(gradient.values.shape() == tensor.shape() && gradient.values.type() == tensor.type(),
               "the gradient of {} cannot be {}", describe(tensor), describe(gradient.values));
  node_of(tensor)->pending.push_back(std::move(gradient));
}

Tensor make_leaf(const Tensor& values, Tensor gradient, Tensor rounded) {
  auto node = std::make_shared<Node>();
  node->leaf_gradient = std::move(gradient);
  node->rounded = std::move(rounded);
  return TensorInternals::with_node(values, std::move(node));
}

std::vector<Tensor> take_pending_gradients(const Tensor& tensor, size_t most) {
  std::vector<Tensor> taken;
  Node* node = node_of(tensor);
  // A shared gradient may still be added to.
  while (node && !node->shared_gradient && !node->pending.empty() && taken.size() < most) {
    taken.push_back(node->pending.back().values);
    node->pending.pop_back();
  }
  return taken;
}

GradientTarget gradient_target(const Tensor& weight) {
  Node* node = node_of(weight);
  if (node == nullptr) return {};
  if (node->leaf_gradient) return {node->leaf_gradient, std::exchange(node->written, true)};
  const Tensor fresh = Tensor::empty(weight.shape());
  add_gradient(weight, {fresh});
  return {fresh, false};
}

Tensor shared_gradient(const Tensor& tensor) {
  Node* node = node_of(tensor);
  if (node == nullptr) return {};
  if (!node->shared_gradient) {
    node->shared_gradient = Tensor::empty(tensor.shape());
    launch_combine(node->shared_gradient, {});
    add_gradient(tensor, {node->shared_gradient});
  }
  return node->shared_gradient;
}

Tensor weight_as(const Tensor& weight, DType type) {
  if (!weight || weight.type() == type) return weight.detach();
  Tensor rounded = weight.needs_grad() ? node_of(weight)->rounded : Tensor{};
  if (rounded && rounded.type() == type) return rounded;
  Tensor converted = Tensor::empty(weight.shape(), type);
  launch_combine(converted, {.x = weight});
  return converted;
}

Tensor Tensor::reshape(Shape shape) const {
  const Shape asked = shape;
  int64_t left = count();
  for (const int64_t size : shape) {
    if (size != -1) left = size > 0 && left % size == 0 ? left / size : 0;
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end() && left > 0)
    *open = std::exchange(left, 1);
  DDPM_REQUIRE(left == 1 && std::ranges::count(shape, -1) == 0, "cannot reshape {} to {}",
               describe(shape_), describe(asked));
  return with_gradient(view(0, std::move(shape)), {*this}, [input = *this](const Gradient& dy) {
    add_gradient(input, {dy.values.view(0, input.shape())});
  });
}

Tensor Tensor::requires_grad() const { return make_leaf(*this, zeros(shape_), {}); }

void Tensor::backward() const {
  DDPM_REQUIRE(count() == 1, "backward() needs a scalar, not the shape {}", describe(shape_));
  run_backward(*this, {.values = from({1}, shape_, type_), .is_one = true});
}

void Tensor::backward(const Tensor& weights) const { run_backward(*this, {weights.detach()}); }

Tensor Tensor::grad() const {
  const Node& leaf = leaf_of(*this);
  return leaf.written ? leaf.leaf_gradient : zeros(shape_);
}

void Tensor::zero_grad() const { leaf_of(*this).written = false; }

}  // namespace ddpm
