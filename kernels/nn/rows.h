// The variants called "rows", which only the CPU has. A GPU's threads take turns along a row, but a
// CPU's vectors want neighbouring values. They are in .cpp files, since nvcc need not read them.
#pragma once

#include "kernels/nn/affine_products.h"
#include "kernels/nn/elementwise.h"
#include "kernels/nn/group_norm.h"
#include "kernels/nn/layer_norm.h"
#include "kernels/nn/resample.h"
#include "kernels/nn/softmax.h"
#include "kernels/nn/sum_rows.h"

namespace ddpm::kernels {

void by_rows(Device& device, const GroupNorm& args);
void by_rows(Device& device, const GroupNormBackward& args);
void by_rows(Device& device, const LayerNorm& all);
void by_rows(Device& device, const LayerNormBackward& all);
void by_rows(Device& device, const GatedResidual& all);
void by_rows(Device& device, const ModulationBackward& all);
void by_rows(Device& device, const Softmax& all);
void by_rows(Device& device, const SoftmaxBackward& all);
void by_rows(Device& device, const Combine& all);
void by_rows(Device& device, const SumRows& args);
void by_rows(Device& device, const AffineProducts& args);
void silu_by_rows(Device& device, const Activation& args);
void gelu_by_rows(Device& device, const Activation& args);
void gelu_tanh_by_rows(Device& device, const Activation& args);
void upsample_by_rows(Device& device, const Resample& args);
void downsample_by_rows(Device& device, const Resample& args);

}  // namespace ddpm::kernels
