// The test of exercise 11: one step is captured as a CUDA graph, and replayed three times.
#include <cmath>
#include <cstdio>

#include "11_replay.h"

int main() {
  constexpr int kCount = 300;
  float* weights;
  int* counter;
  cudaMallocManaged(&weights, kCount * sizeof(float));
  cudaMallocManaged(&counter, sizeof(int));
  for (int i = 0; i < kCount; ++i) weights[i] = 1;
  *counter = 0;

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  queue_step(stream, weights, kCount, counter);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);

  double expected = 1;
  for (int step = 0; step < 3; ++step) {
    cudaGraphLaunch(executable, stream);
    cudaStreamSynchronize(stream);
    expected *= 1 - 0.5 / (1 + step);
    for (int i = 0; i < kCount; ++i) {
      if (std::abs(weights[i] - expected) < 1e-6) continue;
      printf("FAILED: after step %d, weight %d is %g, not %g\n", step, i, weights[i], expected);
      return 1;
    }
  }
}
