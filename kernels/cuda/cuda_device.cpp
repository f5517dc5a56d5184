// One GPU: its streams, events between them, and capture into a graph.
#include "kernels/cuda/cuda_device.h"

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <utility>
#include <vector>

#include "kernels/core/option_name.h"
#include "kernels/cuda/cuda_libraries.h"
#include "kernels/cuda/library_versions.h"
#include "kernels/cuda/status.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm::cuda {
namespace {

// CUDA keeps a current GPU for each host thread, and anything may have changed it. So every way
// into this file selects its own.
void select_gpu(int index) { check(cudaSetDevice(index), "select the GPU"); }

using EventPointer = std::shared_ptr<CUevent_st>;

struct CudaEvent final : Event {
  // Streams wait for `order`; the host waits for `clock` and reads it. They are one event, except
  // in a graph: there `order` becomes an edge, and `clock` a node that records the time of each
  // replay.
  EventPointer order, clock;
  int gpu = 0;

  void synchronize() override {
    select_gpu(gpu);
    check(cudaEventSynchronize(clock.get()), "finish its work");
  }
  double milliseconds_since(const Event& earlier) override {
    const auto& start = dynamic_cast<const CudaEvent&>(earlier);
    synchronize();
    check(cudaEventSynchronize(start.clock.get()), "finish its work");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.clock.get(), clock.get()), "read a timer");
    return milliseconds;
  }
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const cudaDeviceProp& properties)
      : index_(index),
        name_(fmt::format("{} (cuda:{})", properties.name, index)),
        libraries_(
            make_libraries(*this, fmt::format("{} sm_{}{} x{}", properties.name, properties.major,
                                              properties.minor, properties.multiProcessorCount))) {
    select_gpu(index_);
    multiprocessors = properties.multiProcessorCount;
    shared_memory_bytes = properties.sharedMemPerBlockOptin;
    capability = properties.major * 10 + properties.minor;
    memory_bytes = properties.totalGlobalMem;
    tuning.for_gpu = true;
    free_at_start_ = CudaDevice::free_bytes();

    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "list stream priorities");
    for (int id = 0; id < kStreamCount; ++id) {
      // The main stream is the critical path, and other GPUs wait for the all-reduce stream.
      const bool urgent = StreamId{id} == StreamId::main || StreamId{id} == StreamId::all_reduce;
      cudaStream_t created = nullptr;
      check(
          cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, urgent ? highest : lowest),
          "create a stream");
      streams_[id] = own(created, cudaStreamDestroy);
    }
  }

  // The libraries' handles are destroyed next.
  ~CudaDevice() override { check_release(cudaSetDevice(index_)); }

  int index() const { return index_; }
  bool is_cuda() const override { return true; }
  std::string name() const override { return name_; }

  Memory allocate(size_t bytes) override {
    select_gpu(index_);
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, greater<size_t>(bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
      forget_last_error();
      fail("out of memory on {}: {} MiB are needed and {} MiB are free. Try a smaller batch", name_,
           bytes >> 20, free_bytes() >> 20);
    }
    check(status, "allocate memory");
    Memory owned = own(memory, cudaFree);
    note_peak();
    return owned;
  }
  Memory allocate_staging(size_t bytes) override {
    select_gpu(index_);
    void* memory = nullptr;
    check(cudaMallocHost(&memory, greater<size_t>(bytes, 1)), "allocate pinned host memory");
    return own(memory, cudaFreeHost);
  }
  size_t free_bytes() const override {
    select_gpu(index_);
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "report its free memory");
    return free;
  }
  size_t peak_bytes() const override {
    note_peak();
    return peak_;
  }

  void upload(void* to, const void* host, size_t bytes) override {
    upload_async(to, host, bytes);
    check(cudaStreamSynchronize(current()), "finish its work");
  }
  void download(void* host, const void* from, size_t bytes) override {
    queue_copy(host, from, bytes, cudaMemcpyDeviceToHost);
    check(cudaStreamSynchronize(current()), "finish its work");
  }
  void upload_async(void* to, const void* staging, size_t bytes) override {
    queue_copy(to, staging, bytes, cudaMemcpyHostToDevice);
  }
  void copy(void* to, const void* from, size_t bytes) override {
    queue_copy(to, from, bytes, cudaMemcpyDeviceToDevice);
  }
  void zero(void* to, size_t bytes) override {
    if (bytes > 0) check(cudaMemsetAsync(to, 0, bytes, current()), "clear memory");
  }
  void synchronize() override {
    select_gpu(index_);
    for (const auto& each : streams_) check(cudaStreamSynchronize(each.get()), "finish its work");
  }

  void use_stream(StreamId id) override { current_ = id; }
  void* stream() const override { return current(); }

  std::shared_ptr<Event> mark(bool timed) override {
    auto event = std::make_shared<CudaEvent>();
    event->gpu = index_;
    const bool in_graph = timed && is_capturing();
    event->order = event->clock = record(timed && !in_graph, cudaEventRecordDefault);
    if (in_graph) graph_clocks_.push_back(event->clock = record(true, cudaEventRecordExternal));
    return event;
  }
  // During a capture this is also how another stream forks from the main one, and joins it again.
  void wait_for(const Event& event) override {
    check(cudaStreamWaitEvent(current(), dynamic_cast<const CudaEvent&>(event).order.get(),
                              cudaEventWaitDefault),
          "make one stream wait for another");
  }

  std::function<void()> capture(std::function<void()> work) override {
    DDPM_REQUIRE(current_ == StreamId::main, "a capture must start on the main stream");
    const auto graph = record_graph(work);
    cudaGraphExec_t instance = nullptr;
    // Without the flag, every node would get the priority of the stream that launches the graph.
    check(cudaGraphInstantiateWithFlags(&instance, graph.get(),
                                        cudaGraphInstantiateFlagUseNodePriority),
          "prepare a graph");
    // The graph holds addresses, so it keeps `work`, and with it whatever that owns.
    return [executable = own(instance, cudaGraphExecDestroy), gpu = index_, main = streams_.front(),
            work = std::move(work), clocks = std::exchange(graph_clocks_, {})] {
      select_gpu(gpu);
      check(cudaGraphLaunch(executable.get(), main.get()), "launch a graph");
    };
  }

  void annotate(const std::string& name, const std::function<void()>& work) override {
    struct RangeEnd {
      ~RangeEnd() { nvtxRangePop(); }
    };
    nvtxRangePushA(name.c_str());
    const RangeEnd end;
    work();
  }

  Libraries& libraries() override {
    select_gpu(index_);
    return *libraries_;
  }

 private:
  cudaStream_t current() const {
    select_gpu(index_);
    return streams_[static_cast<int>(current_)].get();
  }

  // Takes over a CUDA object, which `release` destroys.
  template <class Object>
  std::shared_ptr<Object> own(Object* object, cudaError_t (*release)(Object*)) const {
    return {object, [gpu = index_, release](Object* owned) {
              check_release(cudaSetDevice(gpu));
              check_release(release(owned));
            }};
  }

  // CUDA has no count of a process's memory, but the fall in free memory includes what libraries
  // take. It misses the context itself, and counts other processes that grow meanwhile.
  void note_peak() const {
    peak_ = greater(peak_, free_at_start_ - lesser(free_bytes(), free_at_start_));
  }

  void queue_copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, kind, current()), "copy memory");
  }

  bool is_capturing() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(current(), &status), "inspect a stream");
    return status != cudaStreamCaptureStatusNone;
  }

  EventPointer record(bool timed, unsigned flags) {
    select_gpu(index_);
    cudaEvent_t created = nullptr;
    check(cudaEventCreateWithFlags(&created, timed ? cudaEventDefault : cudaEventDisableTiming),
          "create an event");
    EventPointer event = own(created, cudaEventDestroy);
    check(cudaEventRecordWithFlags(created, current(), flags), "record an event");
    return event;
  }

  std::shared_ptr<CUgraph_st> record_graph(const std::function<void()>& work) {
    cudaStream_t main = current();
    cudaGraph_t graph = nullptr;
    graph_clocks_.clear();
    // Thread-local, so that other threads, such as NCCL's, may go on calling CUDA.
    check(cudaStreamBeginCapture(main, cudaStreamCaptureModeThreadLocal), "start a capture");
    try {
      work();
    } catch (...) {
      // The streams are usable again only when the capture has ended.
      check_release(cudaStreamEndCapture(main, &graph));
      if (graph != nullptr) check_release(cudaGraphDestroy(graph));
      current_ = StreamId::main;
      throw;
    }
    check(cudaStreamEndCapture(main, &graph), "end a capture");
    return own(graph, cudaGraphDestroy);
  }

  int index_;
  std::string name_;
  std::array<std::shared_ptr<CUstream_st>, kStreamCount> streams_;
  StreamId current_ = StreamId::main;
  std::vector<EventPointer> graph_clocks_;
  size_t free_at_start_ = 0;
  mutable size_t peak_ = 0;
  std::unique_ptr<Libraries> libraries_;  // last, so that its handles end before their streams
};

// Only a launch shows whether the build has code that the card can run.
void require_code_for(Device& device, const cudaDeviceProp& properties) {
  const Device::Memory value = device.allocate(sizeof(float));
  try {
    fill_with_noise(device, {value.get(), DType::f32}, 1);
  } catch (const Error& error) {
    fail("this build cannot run on {} ({}). Configure with -DCMAKE_CUDA_ARCHITECTURES={}{}",
         device.name(), error.what(), properties.major, properties.minor);
  }
  device.synchronize();
}

}  // namespace

GpuCensus count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {.count = count};
  int driver = 0;  // stays 0 where there is none
  check_release(cudaDriverGetVersion(&driver));
  forget_last_error();

  if (driver == 0 || status == cudaErrorStubLibrary) {
    return {.why_none = "no NVIDIA driver is installed"};
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    return {.why_none = "the NVIDIA driver shows none"};
  }
  return {.why_none = fmt::format("{} (the driver is for CUDA {}.{}, this build for CUDA {})",
                                  cudaGetErrorString(status), driver / 1000, driver % 1000 / 10,
                                  CUDART_VERSION / 1000),
          .driver_is_broken = true};
}

std::shared_ptr<Device> make_device(int index, std::optional<Precision> precision) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  DDPM_REQUIRE(properties.major * 10 + properties.minor >= 75,
               "{} is older than Turing (compute capability 7.5). Use {}", properties.name,
               option_name("device", "cpu"));
  const bool ampere_or_later = properties.major >= 8;
  DDPM_REQUIRE(ampere_or_later || (precision != Precision::bf16 && precision != Precision::tf32),
               "{} has neither bf16 nor tf32, which came with Ampere. Use {} or fp16",
               properties.name, option_name("precision", "fp32"));

  check_cudnn_and_cublas();
  auto device = std::make_shared<CudaDevice>(index, properties);
  device->precision = precision.value_or(ampere_or_later ? Precision::bf16 : Precision::fp32);
  require_code_for(*device, properties);
  return device;
}

int index_of(const Device& gpu) { return dynamic_cast<const CudaDevice&>(gpu).index(); }

}  // namespace ddpm::cuda
