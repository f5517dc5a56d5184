// A matrix product with one thread for each value of c. kernels/core/products.h has the arguments.
#include "kernels/core/pack.h"
#include "kernels/products/variants.h"

using namespace ddpm;

__device__ int64_t place_in(MatrixLayout layout, int64_t batch, int64_t row, int64_t column) {
  return batch * layout.batch_stride +
         (layout.transposed ? column * layout.row_stride + row : row * layout.row_stride + column);
}

// c = alpha·a·b + bias + addend
__global__ void multiply(MatmulProblem p, MatmulOperands o) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t column = index % p.n, row = index / p.n % p.m, batch = index / p.n / p.m;
  if (batch >= p.batch) return;
  float sum = 0;
  for (int64_t k = 0; k < p.k; ++k) {
    sum += load_one({o.a, p.input_type}, place_in(p.a, batch, row, k)) *
           load_one({o.b, p.input_type}, place_in(p.b, batch, k, column));
  }
  const int64_t at = place_in(p.c, batch, row, column);
  sum *= p.alpha;
  if (p.bias) sum += load_one({o.bias, p.output_type}, column);
  if (p.addend) sum += load_one({o.addend, p.output_type}, at);
  store_one({o.c, p.output_type}, at, sum);
}

void run(Device& device, const MatmulCall& call) {
  const MatmulProblem& p = call.problem;
  auto* stream = static_cast<cudaStream_t>(device.stream());
  multiply<<<ceil_div(p.batch * p.m * p.n, 256), 256, 0, stream>>>(p, call.operands);
}

// A variant may leave any case to the others.
bool serves(const Device& device, const MatmulCall& call) {
  return device.is_cuda() && call.problem.join == 0;
}

const bool registered = (register_variant(kernels::matmul, {"mine", run, serves}), true);
