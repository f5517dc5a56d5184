// Attention and its gradient, with one block for each token of each head and one thread for each
// channel. kernels/core/attention.h has the formulas and the layouts.
#include "kernels/core/pack.h"
#include "kernels/nn/attention.h"

using namespace ddpm;
using namespace ddpm::kernels;

// The block's own token and head, and the thread's own channel.
struct Place {
  AttentionShape s;
  int head = blockIdx.x % s.heads, token = blockIdx.x / s.heads % s.tokens;
  int first_row = blockIdx.x / s.heads / s.tokens * s.tokens;

  __device__ int64_t at(int of_token, int stride, int channel = threadIdx.x) const {
    return int64_t{first_row + of_token} * stride + head * s.width + channel;
  }
  __device__ int statistic(int of_token) const { return (first_row + of_token) * s.heads + head; }
  __device__ float get(const void* from, int of_token, int stride) const {
    return load_one({from, s.type}, at(of_token, stride));
  }
  __device__ void set(void* to, int stride, float value) const {
    store_one({to, s.type}, at(token, stride), value);
  }

  // Σ term over the block's threads.
  __device__ float sum(float term) const {
    __shared__ float of_warp[32];
    for (int distance = 16; distance > 0; distance /= 2)
      term += __shfl_xor_sync(~0U, term, distance);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = term;
    __syncthreads();
    float total = 0;
    for (int warp = 0; warp < s.width / 32; ++warp) total += of_warp[warp];
    return total;
  }
  __device__ float score(const AttentionInputs& in, int i, int j) const {
    return s.scale() * sum(get(in.q, i, s.stride) * get(in.k, j, s.stride));
  }
};

// The softmax is kept up to date as the keys go by.
__global__ void attend(Attention args) {
  const Place own = {args.shape};
  float largest = -INFINITY, total = 0, y = 0;
  for (int j = 0; j < own.s.tokens; ++j) {
    const float score = own.score(args, own.token, j), next = fmaxf(largest, score);
    const float fading = expf(largest - next), weight = expf(score - next);
    total = total * fading + weight;
    y = y * fading + weight * own.get(args.v, j, own.s.stride);
    largest = next;
  }
  own.set(args.y, own.s.channels(), y / total);
  if (args.log_sums && threadIdx.x == 0)
    args.log_sums[own.statistic(own.token)] = largest + logf(total);
}

__global__ void attend_backward(AttentionBackward args) {
  const Place own = {args.shape};
  const int stride = own.s.stride, channels = own.s.channels();
  const auto p = [&](int i, int j) {
    return expf(own.score(args, i, j) - args.log_sums[own.statistic(i)]);
  };
  const auto dp = [&](int i, int j) {
    return own.sum(own.get(args.dy, i, channels) * own.get(args.v, j, stride)) -
           args.row_dots[own.statistic(i)];
  };
  float dq = 0, dk = 0, dv = 0;
  for (int other = 0; other < own.s.tokens; ++other) {
    const float as_query = p(own.token, other), as_key = p(other, own.token);
    dq += as_query * dp(own.token, other) * own.get(args.k, other, stride);
    dk += as_key * dp(other, own.token) * own.get(args.q, other, stride);
    dv += as_key * own.get(args.dy, other, channels);
  }
  own.set(args.dq, stride, own.s.scale() * dq);
  own.set(args.dk, stride, own.s.scale() * dk);
  own.set(args.dv, stride, dv);
}

template <class Args, void (*kKernel)(Args)>
void run(Device& device, const Args& args) {
  const AttentionShape& s = args.shape;
  auto* stream = static_cast<cudaStream_t>(device.stream());
  kKernel<<<s.batch * s.tokens * s.heads, s.width, 0, stream>>>(args);
}

// A variant may leave any case to the others.
template <class Args>
bool serves(const Device& device, const Args& args) {
  return device.is_cuda() && args.shape.width % 32 == 0 && args.shape.tokens <= 64;
}

// The two passes are chosen as a pair, by the name that both have.
const bool registered =
    (register_variant(attention, {"mine", run<Attention, attend>, serves<Attention>}),
     register_variant(attention_backward,
                      {"mine", run<AttentionBackward, attend_backward>, serves<AttentionBackward>}),
     true);
