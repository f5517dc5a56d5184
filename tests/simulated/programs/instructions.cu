// Runs the same source as PTX and on the host, where the compiler and NVIDIA's headers have their
// own arithmetic, and prints a line for each comparison. It fails if any differs.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <random>

constexpr int kCases = 2048, kResults = 32;
bool all_agree = true;

void judge(const char* name, int differences) {
  std::printf("%s: %d differ\n", name, differences);
  all_agree &= differences == 0;
}

template <class To, class From>
__host__ __device__ To bits_as(From from) {
  To to{};
  memcpy(static_cast<void*>(&to), &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// Takes results of any type. All NaNs are one.
struct Results {
  uint64_t* next;

  template <class... T>
  __host__ __device__ void operator()(T... values) {
    ((*next++ = values != values ? 1 : bits_as<uint64_t>(values)), ...);
  }
};

template <class Formula>
__global__ void apply(Formula formula, const uint64_t* inputs, uint64_t* results) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  formula(inputs[3 * i], inputs[3 * i + 1], inputs[3 * i + 2], Results{results + i * kResults});
}

template <class T>
T* managed(size_t count) {
  T* values = nullptr;
  cudaMallocManaged(&values, count * sizeof(T));
  memset(values, 0, count * sizeof(T));
  return values;
}

template <class Formula>
void compare(const char* name, Formula formula) {
  auto *inputs = managed<uint64_t>(3 * kCases), *results = managed<uint64_t>(kCases * kResults);
  std::mt19937_64 generator(1);
  const uint64_t edges[] = {0,          1,          ~0ULL,  1ULL << 63, 1U << 31,
                            0x7f800000, 0x3f808000, 0x7bff, 0x8001};
  for (int i = 0; i < 3 * kCases; ++i) {
    inputs[i] = generator() % 8 == 0 ? edges[generator() % 9]
                                     : generator() >> generator() % 2 * (generator() % 64);
  }
  apply<<<kCases / 128, 128>>>(formula, inputs, results);
  cudaDeviceSynchronize();
  int differences = 0;
  for (int i = 0; i < kCases; ++i) {
    uint64_t expected[kResults] = {};
    formula(inputs[3 * i], inputs[3 * i + 1], inputs[3 * i + 2], Results{expected});
    for (int j = 0; j < kResults; ++j) {
      if (expected[j] == results[i * kResults + j] || ++differences > 3) continue;
      std::printf("result %d of %lx, %lx is %lx, not %lx\n", j, inputs[3 * i], inputs[3 * i + 1],
                  results[i * kResults + j], expected[j]);
    }
  }
  judge(name, differences);
}

template <class T>
struct Integers {
  __host__ __device__ void operator()(uint64_t x, uint64_t y, uint64_t z, Results put) const {
    const auto a = T(x), b = T(y), divisor = b == 0 || b == T(-1) ? T(7) : b;
    const auto n = static_cast<int>(z % (8 * sizeof(T)));
    put(T(x + y), T(x - y), T(x * y + z), T(a / divisor), T(a % divisor), T(a / 7), T(a % 10));
    put(T(a >> n), T(x << n), T(a & ~b), T(a | b), T(a ^ b), a < b ? a : b, a < b,
        a >= b || a == 1);
    put(int64_t(a), int8_t(a), int64_t(int16_t(a >> 3)), T(a >> 3 & 15), float(a), double(a));
  }
};

struct Bits {
  __host__ __device__ void operator()(uint64_t x, uint64_t y, uint64_t z, Results put) const {
    const auto a = uint32_t(x), b = uint32_t(y), n = uint32_t(z % 32);
#ifdef __CUDA_ARCH__
    put(__popcll(x), __clz(a), __ffs(a), __funnelshift_l(a, b, n), __funnelshift_r(a, b, n));
    put(__brev(a) >> n & 1, __byte_perm(a, b, 0x0123), __byte_perm(a, b, 0x7632), __umulhi(a, b));
#else
    const uint64_t both = uint64_t{b} << 32 | a;
    put(std::popcount(x), std::countl_zero(a), __builtin_ffs(a), uint32_t(both << n >> 32),
        uint32_t(both >> n));
    put(a >> (31 - n) & 1, __builtin_bswap32(a), (b & 0xffff0000) | a >> 16,
        uint32_t(uint64_t{a} * b >> 32));
#endif
  }
};

template <class T>
struct Reals {
  __host__ __device__ void operator()(uint64_t x, uint64_t y, uint64_t z, Results put) const {
    const T a = bits_as<T>(x), b = bits_as<T>(y), c = T(int16_t(z)) / 8;
    put(a + b, a * b, a / b, std::fma(a, b, c), std::sqrt(a), std::abs(a), -a, std::copysign(c, a));
    put(a < b, !(a >= b), a != b, std::isfinite(a), std::fmin(a + b, c + 9000),
        std::fmax(a + b, c - 9000));
    put(std::floor(c), std::ceil(c), std::rint(c), std::trunc(c), int(c), int64_t(c), float(a));
#ifdef __CUDA_ARCH__
    put(__fadd_rd(a, b), __fmul_ru(a, b), __saturatef(c) + 1, __float2int_rz(c * 1e9F));
#else
    const volatile float first = a, second = b;
    std::fesetround(FE_DOWNWARD);
    const volatile float sum = first + second;
    std::fesetround(FE_UPWARD);
    const volatile float product = first * second;
    std::fesetround(FE_TONEAREST);
    put(sum, product, std::clamp<float>(c, 0, 1) + 1,
        int(std::clamp<double>(float(c * 1e9F), INT32_MIN, INT32_MAX)));
#endif
  }
};

template <class Half, class Pair>
struct Halves {
  __host__ __device__ void operator()(uint64_t x, uint64_t y, uint64_t z, Results put) const {
    const auto a = bits_as<Half>(x), b = bits_as<Half>(y);
    const float spread = float(int32_t(z)) * bits_as<float>(uint32_t(70 + x % 50) << 23);
    put(float(a), float(Half(spread)), float(Half(bits_as<float>(x))), float(Half(int(z))));
    put(float(Half(double(spread) * 1.001)), float(a + b), float(a * b), float(-a), a < b, a == b);
    const Pair sum = bits_as<Pair>(x) + bits_as<Pair>(y),
               product = bits_as<Pair>(x) * bits_as<Pair>(z);
    put(float(sum.x), float(sum.y), float(product.x), float(product.y));
  }
};

__host__ __device__ __noinline__ int collatz_steps(uint32_t n) {
  int steps = 0;
  for (; n > 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
  return steps;
}

struct Branches {
  __host__ __device__ void operator()(uint64_t x, uint64_t y, uint64_t z, Results put) const {
    int counts[8] = {};  // in local memory
    for (uint64_t rest = x; rest != 0; rest >>= 3) ++counts[rest % 8];
    put(counts[y % 8], collatz_steps(z % 1000));
    // The library's functions are long runs of PTX, and may differ in their last bits.
    const float angle = float(int16_t(z)) / 64;
    put(std::abs(sinf(angle) - sin(double(angle))) < 1e-6,
        std::abs(logf(expf(angle / 8)) - angle / 8) < 1e-4);
    put(std::abs(powf(2, angle / 64) / exp2(double(angle) / 64) - 1) < 1e-6,
        std::abs(tanhf(angle) - tanh(double(angle))) < 1e-6);
  }
};

__constant__ int kOffsets[2];

// Counts the threads that see anything but what the programming guide says.
__global__ void cooperate(int* differences, int* totals, float* sum) {
  constexpr unsigned kAll = 0xffffffffU;
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread % 32,
            first = thread - lane;
  int wrong = __shfl_sync(kAll, thread, 5) != first + 5;
  wrong += __shfl_sync(kAll, thread, 9, 8) != thread / 8 * 8 + 1;
  wrong += __shfl_up_sync(kAll, thread, 3, 16) != (lane % 16 < 3 ? thread : thread - 3);
  wrong += __shfl_down_sync(kAll, double(thread), 4) != (lane < 28 ? thread + 4 : thread);
  wrong += __shfl_xor_sync(kAll, thread, 6) != (thread ^ 6);
  wrong += __ballot_sync(kAll, lane % 4 == 1) != 0x22222222;
  wrong += !__any_sync(kAll, lane == 7) + __all_sync(kAll, lane != 7);
  wrong += __match_any_sync(kAll, lane / 8) != 0xffU << lane / 8 * 8;
  if (lane % 2 == 1) wrong += __ballot_sync(0xaaaaaaaa, lane < 8) != 0xaa;
  wrong += __syncthreads_count(thread < 70) != 70;
  wrong += !__syncthreads_or(thread == 70) + __syncthreads_and(thread != 70);
  __shared__ int histogram[4];
  if (thread < 4) histogram[thread] = kOffsets[1];
  __syncthreads();
  atomicAdd(&histogram[thread % 4], 1);
  __syncthreads();
  atomicAdd(differences, wrong + (histogram[lane % 4] != 100 + 24));
  atomicMax(&totals[0], thread + blockIdx.z);
  atomicMin(&totals[1], -thread);
  atomicOr(&totals[2], 1 << thread % 5);
  atomicInc(reinterpret_cast<unsigned*>(&totals[3]), 9);
  if (atomicCAS(&totals[4], 0, 1) == 0) atomicAdd(&totals[5], 1);
  atomicAdd(sum, 0.5F);
}

int main() {
  compare("int16", Integers<int16_t>());
  compare("int32", Integers<int32_t>());
  compare("uint32", Integers<uint32_t>());
  compare("int64", Integers<int64_t>());
  compare("uint64", Integers<uint64_t>());
  compare("bits", Bits());
  compare("float", Reals<float>());
  compare("double", Reals<double>());
  compare("fp16", Halves<__half, __half2>());
  compare("bf16", Halves<__nv_bfloat16, __nv_bfloat162>());
  compare("branches", Branches());

  const int offsets[] = {0, 100}, expected[] = {97, -95, 31, 8, 1, 1};
  cudaMemcpyToSymbol(kOffsets, offsets, sizeof offsets);
  int *differences = managed<int>(1), *totals = managed<int>(6);
  auto* sum = managed<float>(1);
  cooperate<<<dim3(1, 1, 3), dim3(24, 4)>>>(differences, totals, sum);
  cudaDeviceSynchronize();
  judge("collectives", *differences);
  judge("atomics", !std::equal(totals, totals + 6, expected) + (*sum != 144));
  return all_agree ? 0 : 1;
}
