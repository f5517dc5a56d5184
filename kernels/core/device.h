// A place where kernels run: the CPU or one GPU.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "kernels/core/dtype.h"

namespace ddpm {

// fp32: no rounding by tensor cores. tf32: fp32 storage, tensor-core products.
// bf16: bf16 activations and products with fp32 master weights. fp16: likewise, for cards that
// have no bf16; training in it needs a loss scale (see AdamOptions).
enum class Precision { fp32, tf32, bf16, fp16 };

// A device's CUDA streams: queues that a GPU runs side by side, each in its own order.
enum class StreamId {
  main,
  side,        // weight gradients, which nothing needs before the optimiser
  all_reduce,  // sums over processes
  transfer,    // uploads of streamed data
};
constexpr int kStreamCount = 4;

// Choices that change speed but not, beyond rounding, results.
struct Tuning {
  // Take the kernels and rewrites that suit a GPU. Set on the CPU, it emulates a GPU's program.
  bool for_gpu = false;
  // Let the side and all-reduce streams run beside the main one.
  bool overlap = true;
  // Let a sampler pack its weights once, which takes memory. See `Plan::pack`.
  bool packs_weights = true;
  // Kernel name (or "all") to the variant to use where that variant can serve. "conv" stands for
  // all three passes, and the `key()` of a convolution or a product for that one shape.
  std::map<std::string, std::string> variants;

  // What is asked for under the first of these names that has a request; empty if none has.
  std::string request(std::initializer_list<std::string> names) const {
    for (const std::string& name : names) {
      if (variants.contains(name)) return variants.at(name);
    }
    return {};
  }
};

// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  // Blocks the host until the point is reached.
  virtual void synchronize() = 0;
  // Both events must come from `mark(/*timed=*/true)`. Blocks until this one is reached.
  virtual double milliseconds_since(const Event& earlier) = 0;
};

class Libraries;

// Made by `open_device`. Later releases may add members, so do not derive from it.
// Any thread may use a device, but only one at a time.
class Device {
 public:
  using Memory = std::shared_ptr<void>;

  virtual ~Device() = default;

  virtual bool is_cuda() const = 0;
  // For people: "CPU (2 threads)", "NVIDIA H200 (cuda:0)".
  virtual std::string name() const = 0;

  // Aligned to 256 bytes and not cleared. It may outlive the device.
  virtual Memory allocate(size_t bytes) = 0;
  // Host memory that `upload_async` can read from: pinned on a GPU.
  virtual Memory allocate_staging(size_t bytes) = 0;
  // What can still be allocated. On the CPU it respects the control group's limit.
  virtual size_t free_bytes() const = 0;
  // The most that this process has had allocated at once, libraries included.
  virtual size_t peak_bytes() const = 0;

  // These two follow the current stream's work and return when the bytes have arrived.
  virtual void upload(void* to, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* from, size_t bytes) = 0;
  // These three are queued on the current stream.
  virtual void upload_async(void* to, const void* staging, size_t bytes) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void zero(void* to, size_t bytes) = 0;
  // Waits for every stream.
  virtual void synchronize() = 0;

  // Later work goes to that stream.
  virtual void use_stream(StreamId id) = 0;
  // The current stream's cudaStream_t; null on the CPU. It makes this GPU the thread's current one.
  virtual void* stream() const = 0;
  // The current end of the current stream.
  virtual std::shared_ptr<Event> mark(bool timed) = 0;
  // The current stream's later work waits for `event`. The host does not.
  virtual void wait_for(const Event& event) = 0;

  // Returns a function that repeats `work`, which is not run now: on a GPU it launches one CUDA
  // graph. `work` starts and ends on the main stream, and leaves no other stream unjoined.
  virtual std::function<void()> capture(std::function<void()> work) = 0;
  // Runs `work` inside a range that Nsight shows under `name`.
  virtual void annotate(const std::string& name, const std::function<void()>& work) = 0;

  // Convolutions and matrix products: see kernels/products/libraries.h.
  virtual Libraries& libraries() = 0;

  DType activation_type() const {
    if (precision == Precision::fp16) return DType::f16;
    return precision == Precision::bf16 ? DType::bf16 : DType::f32;
  }

  Precision precision = Precision::fp32;
  Tuning tuning;
  int threads = 1;                         // of the host, for CPU kernels
  int multiprocessors = 132;               // the CPU keeps these two at an H200's values,
  size_t shared_memory_bytes = 227 << 10;  // so that it emulates that card's geometry
  int capability = 0;                      // 90 for 9.0; 0 on the CPU
  size_t memory_bytes = 0;                 // of a GPU, free or not
  // Set around a launch for which programmatic dependent launch was timed as faster.
  bool uses_dependent_launch = false;
};

}  // namespace ddpm
