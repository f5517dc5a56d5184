#include "kernels/cuda/cudnn_operations.h"

namespace ddpm::cuda {
namespace {

// A gradient takes the id of its tensor. The two sums exist only inside a fused kernel.
enum TensorId : int64_t { kInputId = 1, kWeightId, kOutputId, kResidualId, kBiasId, kFirstSumId };

// cuDNN lists dimensions as N, C, H, W whatever the layout. The strides say NHWC.
Descriptor describe_tensor(int64_t id, DType type, int64_t n, int64_t h, int64_t w, int64_t c) {
  const bool is_virtual = id >= kFirstSumId;
  const cudnnDataType_t half = type == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, is_half(type) && !is_virtual ? half : CUDNN_DATA_FLOAT)
      .set_list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS, {n, c, h, w})
      .set_list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES, {h * w * c, 1, w * c, c})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, is_virtual)
      .finalize("describe a tensor");
}

Descriptor describe_window(const ConvShape& shape) {
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2})
      .set_list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {shape.pad_before, shape.pad_before})
      .set_list<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {shape.pad_after, shape.pad_after})
      .set_list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {shape.stride, shape.stride})
      .set_list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1})
      .finalize("describe a convolution");
}

// Each pass has its own names for the same six things.
struct PassAttributes {
  cudnnBackendDescriptorType_t kind;
  Descriptor::Attribute x, w, y, window, alpha, beta;
};

constexpr PassAttributes kPassAttributes[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

Descriptor describe_convolution(const ConvProblem& problem, const Descriptor& y) {
  const ConvShape& shape = problem.shape;
  const PassAttributes& names = kPassAttributes[static_cast<int>(problem.pass)];
  return Descriptor(names.kind)
      .set_part(names.x, describe_tensor(kInputId, problem.type, shape.batch, shape.height,
                                         shape.width, shape.in_channels))
      .set_part(names.w, describe_tensor(kWeightId, problem.type, shape.out_channels, shape.kernel,
                                         shape.kernel, shape.in_channels))
      .set_part(names.y, y)
      .set_part(names.window, describe_window(shape))
      .set(names.alpha, 1.0F)
      .set(names.beta, 0.0F)
      .finalize("describe a convolution's pass");
}

Descriptor describe_sum(const Descriptor& first, const Descriptor& second, const Descriptor& sum) {
  const Descriptor add = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                             .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_ADD)
                             .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT)
                             .finalize("describe an addition");
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set_part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, add)
      .set_part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, first)
      .set_part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, second)
      .set_part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, sum)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F)
      .finalize("describe an addition's operands");
}

}  // namespace

std::vector<Descriptor> describe_operations(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const auto like_output = [&](int64_t id) {
    return describe_tensor(id, problem.type, shape.batch, shape.out_height(), shape.out_width(),
                           shape.out_channels);
  };
  std::vector<Descriptor> addends;
  if (problem.residual) addends.push_back(like_output(kResidualId));
  if (problem.bias) {
    addends.push_back(describe_tensor(kBiasId, problem.type, 1, 1, 1, shape.out_channels));
  }
  // Only the last operation writes to memory.
  const auto result_of = [&](int64_t operation) {
    return like_output(operation == std::ssize(addends) ? kOutputId : kFirstSumId + operation);
  };

  Descriptor result = result_of(0);
  std::vector<Descriptor> operations{describe_convolution(problem, result)};
  for (const Descriptor& addend : addends) {
    const Descriptor sum = result_of(std::ssize(operations));
    operations.push_back(describe_sum(result, addend, sum));
    result = sum;
  }
  return operations;
}

Descriptor describe_operands(const ConvProblem& problem, const ConvOperands& operands) {
  constexpr int64_t kIdsByPass[][3] = {{kInputId, kWeightId, kOutputId},
                                       {kOutputId, kWeightId, kInputId},
                                       {kOutputId, kInputId, kWeightId}};
  const auto& [first, second, result] = kIdsByPass[static_cast<int>(problem.pass)];
  std::vector<int64_t> ids{first, second, result};
  std::vector<const void*> addresses{operands.first, operands.second, operands.result};
  if (problem.residual) {
    ids.push_back(kResidualId);
    addresses.push_back(operands.residual);
  }
  if (problem.bias) {
    ids.push_back(kBiasId);
    addresses.push_back(operands.bias);
  }
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set_list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set_list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
      .set<const void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, operands.workspace)
      .finalize("take a convolution's operands");
}

}  // namespace ddpm::cuda
