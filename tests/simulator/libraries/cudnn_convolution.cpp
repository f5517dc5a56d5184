// A convolution's three passes, each as a product with the matrix of the input's patches.
#include "tests/simulator/libraries/cudnn_descriptor.h"

namespace simulator {
namespace {

// Dimensions are listed as N, C, H, W, and the dense form here is N, H, W, C.
Strided view_tensor(const Descriptor& tensor, uint64_t address = 0) {
  const int64_t type = tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE);
  const Number number = number_of(type == CUDNN_DATA_BFLOAT16, type == CUDNN_DATA_HALF);
  require(number || type == CUDNN_DATA_FLOAT, "cuDNN: unknown type of tensor");
  if (address % tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) != 0) fault("misaligned: a tensor");
  Strided view = {address, number};
  for (const int axis : {0, 2, 3, 1}) {
    view.sizes.push_back(tensor.number(CUDNN_ATTR_TENSOR_DIMENSIONS, axis));
    view.strides.push_back(tensor.number(CUDNN_ATTR_TENSOR_STRIDES, axis));
  }
  return view;
}

void expect(const Descriptor& descriptor, Attribute attribute, int64_t known) {
  require(descriptor.number(attribute) == known, "cuDNN: unknown value of attribute {}",
          +attribute);
}

#define PASS(PREFIX, x, w, y) \
  { PREFIX##x, PREFIX##w, PREFIX##y, PREFIX##CONV_DESC, PREFIX##ALPHA, PREFIX##BETA }
constexpr Attribute kPasses[3][6] = {PASS(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
                                     PASS(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
                                     PASS(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY)};

}  // namespace

Convolution::Convolution(const Descriptor& graph) {
  constexpr auto kOne = std::bit_cast<int32_t>(1.0F);
  const Descriptor& first = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (first.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
    pass = kDataGradient;
  if (first.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
    pass = kWeightGradient;
  const auto [x_name, w_name, y_name, window_name, alpha, beta] = kPasses[pass];
  std::tie(x, w, y) = std::tie(first.part(x_name), first.part(w_name), first.part(y_name));
  const Descriptor& window = first.part(window_name);
  expect(first, alpha, kOne);
  expect(first, beta, 0);
  expect(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION);
  expect(window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT);
  expect(window, CUDNN_ATTR_CONVOLUTION_DILATIONS, 1);
  for (const Descriptor& sum :
       std::span(graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)).subspan(1)) {
    const Descriptor& operation = sum.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    expect(operation, CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_ADD);
    expect(sum, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, kOne);
    expect(sum, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, kOne);
    expect(y, CUDNN_ATTR_TENSOR_IS_VIRTUAL, 1);
    require(pass == kForward && sum.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC).numbers == y.numbers,
            "cuDNN: unknown graph: only a chain of sums may follow a convolution");
    addends.push_back(sum.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
    y = sum.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  }
  const Strided in = view_tensor(x), filter = view_tensor(w), out = view_tensor(y);
  std::vector<int64_t> sizes = {in.sizes[0], 0, 0, filter.sizes[0]};
  for (const int axis : {0, 1}) {
    padding[axis] = window.number(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axis);
    stride[axis] = window.number(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axis);
    const int64_t both = padding[axis] + window.number(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, axis);
    sizes[axis + 1] = (in.sizes[axis + 1] + both - filter.sizes[axis + 1]) / stride[axis] + 1;
    has_uneven_padding |= both != 2 * padding[axis];
  }
  type = in.type;
  for (const Strided* tensor : {&in, &filter, &out}) {
    operand_bytes += tensor->sizes[0] * tensor->strides[0] * (type ? 2 : 4);
  }
  require(out.sizes == sizes && filter.sizes[3] == in.sizes[3] && filter.type == type &&
              out.type == type,
          "cuDNN: a convolution's tensors do not fit each other");
}

void Convolution::run(const Descriptor& operands, GlobalMemory& memory, Counts& counts) const {
  const auto bind = [&](const Descriptor& tensor) {
    const int64_t id = tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    size_t place = 0;
    while (operands.number(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, place) != id) ++place;
    return view_tensor(tensor, operands.number(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, place));
  };
  const Strided in = bind(x), filter = bind(w), out = bind(y);
  const int64_t height = in.sizes[1], width = in.sizes[2], channels = in.sizes[3];
  const int64_t pixels = out.sizes[0] * out.sizes[1] * out.sizes[2], filters = filter.sizes[0];
  const int64_t taps = filter.sizes[1] * filter.sizes[2], depth = taps * channels;
  method.start(memory, operands.number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  counts.flops = 2 * pixels * filters * depth * method.slowness;
  // Calls `use(place among the patches, place in x)` for the channels under each tap of each patch.
  const auto each_tap = [&](const auto& use) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const int64_t line = pixel / out.sizes[2], image = line / out.sizes[1];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t i = line % out.sizes[1] * stride[0] - padding[0] + tap / filter.sizes[2];
        const int64_t j = pixel % out.sizes[2] * stride[1] - padding[1] + tap % filter.sizes[2];
        if (i < 0 || i >= height || j < 0 || j >= width) continue;
        use(pixel * depth + tap * channels, ((image * height + i) * width + j) * channels);
      }
    }
  };
  Floats sums, patches;
  if (pass == kDataGradient) {
    patches = method.multiply(pixels, depth, filters, out.read(memory), false, filter.read(memory),
                              false);
    sums.resize(in.sizes[0] * height * width * channels);
    each_tap([&](int64_t from, int64_t to) {
      for (int64_t c = 0; c < channels; ++c) sums[to + c] += patches[from + c];
    });
    return method.store(memory, in, std::move(sums));
  }
  const Floats input = in.read(memory);
  patches.resize(pixels * depth);
  each_tap([&](int64_t to, int64_t from) { std::copy_n(&input[from], channels, &patches[to]); });
  if (pass == kWeightGradient) {
    sums =
        method.multiply(filters, depth, pixels, out.read(memory), true, std::move(patches), false);
    return method.store(memory, filter, std::move(sums));
  }
  sums =
      method.multiply(pixels, filters, depth, std::move(patches), false, filter.read(memory), true);
  for (const Descriptor& tensor : addends) {
    Strided addend = bind(tensor);
    for (size_t i = 0; i < 4; ++i) {  // a dimension of one is repeated
      if (addend.sizes[i] == 1)
        std::tie(addend.sizes[i], addend.strides[i]) = std::pair(out.sizes[i], 0);
    }
    if (addend.sizes != out.sizes) fault("cuDNN: an addend does not fit");
    std::ranges::transform(sums, addend.read(memory), sums.begin(), std::plus());
  }
  method.store(memory, out, std::move(sums));
}

}  // namespace simulator
