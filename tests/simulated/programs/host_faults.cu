// Faults planted in host code: `host_faults NAME` has one, and `host_faults NAME mended` has not.
// The comment "here: NAME" marks the line that the report must give.
#include <string>
#include <vector>

constexpr int kCount = 32;
constexpr size_t kBytes = kCount * sizeof(float);

__global__ void produce(float* x) {
  x[threadIdx.x] = 1;  // here: freed, write_after_read, branches_of_a_graph
}

__global__ void consume(const float* x, float* y) {
  y[threadIdx.x] = x[threadIdx.x];  // here: read_after_write, unblocked_stream
}

__global__ void __launch_bounds__(128) bounded() {}
__global__ void unbounded() {}

struct Scene {
  std::string name;
  bool mended;
  float *x = nullptr, *y = nullptr;
  cudaStream_t first = nullptr, second = nullptr;

  void follow(cudaStream_t later, cudaStream_t earlier) const {
    cudaEvent_t event = nullptr;
    cudaEventCreate(&event);
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event);
  }

  void misuse_memory() {
    if (name == "freed") {
      cudaFree(mended ? y : x);
      produce<<<1, kCount>>>(x);
    } else if (name == "freed_twice") {
      cudaFree(x);
      cudaFree(mended ? y : x);  // here: freed_twice
    } else if (name == "long_copy") {
      cudaMemcpy(y, x, kBytes + (mended ? 0 : 4), cudaMemcpyDeviceToDevice);  // here: long_copy
    } else if (name == "copy_direction") {
      std::vector<float> host(kCount);
      const cudaMemcpyKind kind = mended ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
      cudaMemcpy(host.data(), x, kBytes, kind);  // here: copy_direction
    } else if (name == "host_touches") {
      if (mended) cudaMallocManaged(&x, kBytes);
      *static_cast<volatile float*>(x) = 1;  // here: host_touches
    } else if (name == "host_is_early") {
      cudaMallocManaged(&x, kBytes);
      produce<<<1, kCount>>>(x);
      if (mended) cudaDeviceSynchronize();
      if (*static_cast<volatile float*>(x) != 1) exit(1);  // here: host_is_early
    } else if (name == "staging_reused") {
      cudaMallocHost(&y, kBytes);
      cudaMemcpyAsync(x, y, kBytes, cudaMemcpyHostToDevice, first);
      if (mended) cudaStreamSynchronize(first);
      *static_cast<volatile float*>(y) = 1;  // here: staging_reused
    }
  }

  void race() const {
    if (name == "read_after_write") {
      produce<<<1, kCount, 0, first>>>(x);
      if (mended) follow(second, first);
      consume<<<1, kCount, 0, second>>>(x, y);
    } else if (name == "write_after_read") {
      consume<<<1, kCount, 0, first>>>(x, y);
      if (mended) cudaStreamSynchronize(first);
      produce<<<1, kCount, 0, second>>>(x);
    } else if (name == "unblocked_stream") {
      cudaStream_t stream = nullptr;
      cudaStreamCreateWithFlags(&stream, mended ? cudaStreamDefault : cudaStreamNonBlocking);
      cudaMemset(x, 0, kBytes);
      consume<<<1, kCount, 0, stream>>>(x, y);
    }
  }

  void exceed_limits() const {
    if (name == "many_threads") {
      unbounded<<<1, dim3(32, mended ? 32 : 33)>>>();  // here: many_threads
    } else if (name == "launch_bounds") {
      bounded<<<1, mended ? 128 : 160>>>();  // here: launch_bounds
    } else if (name == "tall_grid") {
      unbounded<<<dim3(1, mended ? 65535 : 65536), 1>>>();  // here: tall_grid
    } else if (name == "shared_not_asked_for") {
      if (mended)
        cudaFuncSetAttribute(unbounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000);
      unbounded<<<1, 32, 50000>>>();  // here: shared_not_asked_for
    } else if (name == "shared_not_there") {
      const auto attribute = cudaFuncAttributeMaxDynamicSharedMemorySize;
      const int bytes = (mended ? 227 : 228) << 10;
      cudaFuncSetAttribute(unbounded, attribute, bytes);  // here: shared_not_there
    }
  }

  void capture() {
    const auto planted = [&](const char* wanted) { return name == wanted && !mended; };
    cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal);
    follow(second, first);
    consume<<<1, kCount, 0, second>>>(x, y);
    if (planted("allocation_in_capture")) cudaMalloc(&y, kBytes);  // here: allocation_in_capture
    if (planted("wait_in_capture")) cudaStreamSynchronize(first);  // here: wait_in_capture
    if (!planted("branches_of_a_graph") && !planted("unjoined_capture")) follow(first, second);
    produce<<<1, kCount, 0, first>>>(x);
    if (!planted("unjoined_capture")) follow(first, second);
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(first, &graph);  // here: unjoined_capture
    cudaGraphExec_t instance = nullptr;
    cudaGraphInstantiate(&instance, graph);
    for (int i = 0; i < 2; ++i) cudaGraphLaunch(instance, first);
  }
};

int main(int count, char** words) {
  Scene scene = {words[1], count > 2};
  for (float** array : {&scene.x, &scene.y}) {
    cudaMalloc(array, kBytes);
    cudaMemset(*array, 0, kBytes);
  }
  cudaStreamCreateWithFlags(&scene.first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&scene.second, cudaStreamNonBlocking);
  cudaDeviceSynchronize();
  scene.misuse_memory();
  scene.race();
  scene.exceed_limits();
  if (scene.name.ends_with("capture") || scene.name.ends_with("graph")) scene.capture();
  return cudaDeviceSynchronize();
}
