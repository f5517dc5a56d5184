// scripts/simulate, on a learner's first programs.
#include "tests/simulated/simulated.h"

namespace ddpm::test {
namespace {

class Simulate : public SimulatedTest {
 protected:
  Finished simulate(const std::string& source, const std::string& arguments = "") const {
    write_file(folder / "my sum.cu", source);
    return shell(
        "CUDACXX='" DDPM_NVCC "' DDPM_SIMULATOR_LIBRARY=" + built("simulator/libsimulator.a") +
        " '" DDPM_SOURCE_DIR "/scripts/simulate' 'my sum.cu' " + arguments);
  }
};

constexpr const char* kSumSource = R"(#include <cstdio>
#include <vector>
__global__ void sum(const float* x, int count, float* total) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = i < count ? x[i] : 0;
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0U, value, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
  if (i == 64) printf("%s %d has %5.1f, 100%% of %lld\n", "block", blockIdx.x, value, 1LL << 40);
}
int main(int, char** words) {
  const std::vector<float> host(100, 1.5F);
  float *x, *total, result, milliseconds;
  cudaEvent_t start, end;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  cudaMalloc(&x, 400);
  cudaMalloc(&total, 4);
  cudaMemcpy(x, host.data(), 400, cudaMemcpyHostToDevice);
  cudaMemset(total, 0, 4);
  cudaEventRecord(start);
  sum<<<2, 64>>>(x, atoi(words[1]), total);
  cudaEventRecord(end);
  cudaMemcpy(&result, total, 4, cudaMemcpyDeviceToHost);
  cudaEventElapsedTime(&milliseconds, start, end);
  printf("%g in %s time\n", result, milliseconds > 0 ? "some" : "no");
  return 3;
})";

TEST_F(Simulate, RunsAProgramWithItsArgumentsAndStatus) {
  const Finished run = simulate(kSumSource, "100");
  EXPECT_EQ(run.out, "block 1 has  48.0, 100% of 1099511627776\n150 in some time\n") << run.err;
  EXPECT_EQ(run.status, 3);
}

TEST_F(Simulate, ReportsTheLinesOfTheKernelAndOfItsLaunch) {
  const Finished run = simulate(kSumSource, "101");
  EXPECT_THAT(run.err, ::testing::ContainsRegex("out of bounds.*my sum.cu:5\n.*my sum.cu:21\n"));
  EXPECT_THAT(run.err, ::testing::Not(HasSubstr("cudaLaunchKernel")));
  EXPECT_EQ(run.status, 70);
}

TEST_F(Simulate, NamesACallThatItLacks) {
  const Finished run = simulate("int main() { return cudaDeviceEnablePeerAccess(1, 0); }");
  EXPECT_EQ(run.err, "simulate: unknown call: the simulator has no cudaDeviceEnablePeerAccess\n");
  EXPECT_EQ(run.status, 2);
}

}  // namespace
}  // namespace ddpm::test
