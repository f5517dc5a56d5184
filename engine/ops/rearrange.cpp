// Ops that only move values. Each one's gradient is the same copy, run backwards.
#include <algorithm>
#include <functional>
#include <numeric>

#include "engine/ops/launches.h"
#include "kernels/core/check.h"
#include "kernels/nn/strided_copy.h"

namespace ddpm {
namespace {

// Where the values of a copy lie in one of its two tensors.
struct Placement {
  Tensor tensor;
  Shape strides;
  int64_t first = 0;
};

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

Placement dense(const Tensor& tensor) { return {tensor, dense_strides(tensor.shape())}; }

void launch_copy(const char* op, const Shape& sizes, const Placement& from, const Placement& to) {
  std::vector<kernels::CopyAxis> axes;  // the fastest first, with neighbours joined where they can
  for (size_t k = sizes.size(); k-- > 0;) {
    const kernels::CopyAxis axis = {static_cast<uint32_t>(sizes[k]),
                                    static_cast<uint32_t>(from.strides[k]),
                                    static_cast<uint32_t>(to.strides[k])};
    if (axis.size == 1) continue;
    if (!axes.empty() && axis.x_stride == axes.back().size * axes.back().x_stride &&
        axis.out_stride == axes.back().size * axes.back().out_stride) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  DDPM_REQUIRE(axes.size() <= kernels::StridedCopy::kMostAxes,
               "{}: from {} to {} takes more than {} separate axes", op, describe(from.tensor),
               describe(sizes), kernels::StridedCopy::kMostAxes);
  const size_t bytes = element_count(sizes) * size_of(to.tensor.type());
  launch(kernels::strided_copy, [=](Operands& use) {
    kernels::StridedCopy copy = {
        .rank = static_cast<int>(axes.size()),
        .axes = {},
        .x_first = static_cast<uint32_t>(from.first),
        .out_first = static_cast<uint32_t>(to.first),
        .x = use.read_part(from.tensor, std::min(bytes, from.tensor.bytes())),
        .out = use.write_part(to.tensor, bytes)};
    std::ranges::copy(axes, copy.axes);
    return copy;
  });
}

Tensor gathered(const char* op, const Shape& shape, const Placement& from) {
  Tensor y = Tensor::empty(shape, from.tensor.type());
  launch_copy(op, shape, from, dense(y));
  return y;
}

int checked_axis(const char* op, const Tensor& x, int axis) {
  require_real(op, x);
  DDPM_REQUIRE(axis >= -x.rank() && axis < x.rank(), "{}: {} has no axis {}", op, describe(x),
               axis);
  return axis < 0 ? axis + x.rank() : axis;
}

// The tensor from position `first` of an axis on.
Placement from_position(const Tensor& tensor, int axis, int64_t first) {
  Placement part = dense(tensor);
  part.first = first * part.strides[axis];
  return part;
}

// Sums dy, in fp32, over each run of axes along which `padded` has one value.
Tensor summed_to(Tensor dy, const Shape& padded) {
  const Shape shape = dy.shape();
  int64_t outer = 1;
  for (size_t k = 0; k < shape.size();) {
    int64_t copies = 1;
    for (; k < shape.size() && padded[k] == 1; ++k) copies *= shape[k];
    if (copies > 1) {
      const Tensor sums = Tensor::empty({outer, dy.count() / outer / copies});
      launch_part_sums(dy, sums);
      dy = sums;
    }
    if (k < shape.size()) outer *= shape[k++];
  }
  return dy;
}

}  // namespace

Tensor transpose(const Tensor& x, int axis, int other_axis) {
  const int a = checked_axis("transpose", x, axis), b = checked_axis("transpose", x, other_axis);
  Shape shape = x.shape();
  Placement from = dense(x);
  std::swap(shape[a], shape[b]);
  std::swap(from.strides[a], from.strides[b]);
  return with_gradient(gathered("transpose", shape, from), {x},
                       [=](const Gradient& dy) { add_gradient(x, {transpose(dy.values, a, b)}); });
}

Tensor slice(const Tensor& x, int axis, int64_t first, int64_t length) {
  const int along = checked_axis("slice", x, axis);
  DDPM_REQUIRE(first >= 0 && length > 0 && length <= x.dim(along) - first,
               "slice: axis {} of {} has no {} positions from {} on", axis, describe(x), length,
               first);
  Shape shape = x.shape();
  shape[along] = length;
  const Tensor y = gathered("slice", shape, from_position(x, along, first));
  return with_gradient(y, {x}, [=](const Gradient& dy) {
    const Tensor dx = Tensor::empty(x.shape(), x.type());
    launch_combine(dx, {});
    launch_copy("slice", shape, dense(dy.values), from_position(dx, along, first));
    add_gradient(x, {dx});
  });
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  DDPM_REQUIRE(!parts.empty(), "concatenate: it needs at least one tensor");
  const int along = checked_axis("concatenate", parts[0], axis);
  Shape shape = parts[0].shape();
  int64_t length = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == parts[0].rank()) shape[along] = part.dim(along);
    DDPM_REQUIRE(part.shape() == shape && part.type() == parts[0].type(),
                 "concatenate: {} and {} cannot be joined along axis {}", describe(parts[0]),
                 describe(part), axis);
    length += shape[along];
  }
  shape[along] = length;
  const Tensor y = Tensor::empty(shape, parts[0].type());
  int64_t first = 0;
  for (const Tensor& part : parts) {
    launch_copy("concatenate", part.shape(), dense(part), from_position(y, along, first));
    first += part.dim(along);
  }
  return with_gradient(y, parts, [=](const Gradient& dy) {
    int64_t at = 0;
    for (const Tensor& part : parts) {
      if (part.needs_grad()) add_gradient(part, {slice(dy.values, along, at, part.dim(along))});
      at += part.dim(along);
    }
  });
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  require_real("broadcast", x);
  Shape padded = x.shape();
  if (padded.size() < shape.size()) padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  const auto stretches = [](int64_t own, int64_t wanted) {
    return own == wanted || (own == 1 && wanted > 0);
  };
  DDPM_REQUIRE(std::ranges::equal(padded, shape, stretches), "broadcast: cannot stretch {} to {}",
               describe(x), describe(shape));
  Placement from = {x, dense_strides(padded)};
  for (size_t k = 0; k < shape.size(); ++k) {
    if (padded[k] == 1) from.strides[k] = 0;
  }
  return with_gradient(gathered("broadcast", shape, from), {x}, [=](const Gradient& dy) {
    add_gradient(x, {cast(summed_to(dy.values, padded), x.type()).reshape(x.shape())});
  });
}

Tensor patchify(const Tensor& images, int patch) {
  require_real("patchify", images);
  DDPM_REQUIRE(
      images.rank() == 4 && patch > 0 && images.dim(1) % patch == 0 && images.dim(2) % patch == 0,
      "patchify: {} is not [batch, height, width, channels] with sides that divide by {}",
      describe(images), patch);
  const int64_t batch = images.dim(0), across = images.dim(2) / patch, line = patch * images.dim(3);
  return transpose(images.reshape({-1, patch, across, line}), 1, 2)
      .reshape({batch, -1, patch * line});
}

Tensor unpatchify(const Tensor& tokens, int patch, int64_t height, int64_t width) {
  require_real("unpatchify", tokens);
  DDPM_REQUIRE(tokens.rank() == 3 && patch > 0 && height > 0 && width > 0 && height % patch == 0 &&
                   width % patch == 0 && tokens.dim(1) == (height / patch) * (width / patch) &&
                   tokens.dim(2) % (int64_t{patch} * patch) == 0,
               "unpatchify: {0} does not hold the {1}x{1} patches of {2}x{3} images",
               describe(tokens), patch, height, width);
  return transpose(tokens.reshape({-1, width / patch, patch, tokens.dim(2) / patch}), 1, 2)
      .reshape({tokens.dim(0), height, width, -1});
}

}  // namespace ddpm
