// Record once, plan, replay.
//
// Outside a Program every op runs at once. Inside one, ops only append launches to a list; their
// temporaries get places in one arena; and `run` replays the list, on a GPU as one CUDA graph,
// with no allocation and no wait.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/tensor.h"
#include "kernels/core/kernel.h"

namespace ddpm {

// The only way for a launch to get an address, so that it cannot use an undeclared tensor.
// An absent tensor gives null.
class Operands {
 public:
  virtual ~Operands() = default;

  Input read(const Tensor& tensor) { return read_part(tensor, tensor.bytes()); }
  Output write(const Tensor& tensor) { return write_part(tensor, tensor.bytes()); }
  // Read and written.
  Output update(const Tensor& tensor) { return write_part(tensor, 2 * tensor.bytes()); }
  // For a launch that moves only about `bytes` of the tensor.
  Input read_part(const Tensor& tensor, size_t bytes) {
    return {use(tensor, kRead, bytes), tensor.type()};
  }
  Output write_part(const Tensor& tensor, size_t bytes) {
    return {use(tensor, kWrite, bytes), tensor.type()};
  }
  // Scratch memory, which does not count as bytes moved.
  void* scratch(const Tensor& tensor) { return use(tensor, kWrite, 0); }

 protected:
  enum Access { kRead, kWrite };
  virtual void* use(const Tensor& tensor, Access access, size_t bytes_moved) = 0;
};

struct Case;         // kernels/tuning/case.h
struct EdgeProgram;  // engine/check/edge_programs.h

// What is known of a launch. Only the counters need it to have run.
struct LaunchInfo {
  std::string name;
  std::string variant;                // the one that was chosen when it was recorded
  std::vector<std::string> variants;  // all that support this launch
  std::string shapes;
  StreamId stream = StreamId::main;
  double flops = 0;  // of convolutions and matrix products
  double bytes = 0;
  LaunchCounters counters = {};  // from its last run, if a launch observer supplies them
  int count = 1;                 // of our kernels and of library calls: a variant may take several
  // The convolution, product or attention that it is, or is part of. The innermost comes first.
  std::vector<std::shared_ptr<const Case>> cases = {};
  bool uses_dependent_launch = false;
  // For a kernel that the engine's own ops do not launch: small programs of edge cases.
  std::vector<EdgeProgram> (*edge_programs)() = nullptr;
};

struct Launch {
  using Work = std::function<void(Device&)>;

  LaunchInfo info;
  // Called twice: at once, with null addresses, to learn what it reads and writes; and again when
  // the memory exists. So it must capture its tensors by value.
  std::function<Work(Operands&)> bind;
  // Moves this launch up to just after the last launch that it depends on.
  bool as_early_as_possible = false;
};

// Records the launch, or runs it now if no Program is recording.
void submit(Launch launch);

// `arguments(Operands&)` returns the kernel's Args. The kernel must outlive the program. `fastest`
// is the variant to use unless the device's tuning asks for another.
template <class Args, class Arguments>
Launch make_launch(const Kernel<Args>& kernel, Arguments arguments,
                   StreamId stream = StreamId::main, const std::string& fastest = {}) {
  struct NoAddresses : Operands {
    void* use(const Tensor&, Access, size_t) override { return nullptr; }
  } none;
  const Args shapes = arguments(none);
  LaunchInfo info{
      kernel.name, kernel.choose(*current_device(), shapes, fastest).name, {}, {}, stream};
  for (const auto* variant : kernel.serving(*current_device(), shapes)) {
    info.variants.emplace_back(variant->name);
  }
  return {std::move(info), [&kernel, arguments, fastest](Operands& use) -> Launch::Work {
            return [&kernel, fastest, args = Args(arguments(use))](Device& device) {
              kernel(device, args, fastest);
            };
          }};
}

template <class Args, class Arguments>
void launch(const Kernel<Args>& kernel, Arguments arguments, StreamId stream = StreamId::main) {
  submit(make_launch(kernel, std::move(arguments), stream));
}

class Program {
 public:
  // Calls `record` once, on the current device, and plans what it launched. Host values that it
  // used are frozen: what must change between runs has to live in a tensor.
  explicit Program(const std::function<void()>& record);
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  ~Program();

  // Allocates and captures, without running anything. The first `run` does this if needed.
  void prepare();
  // Queues the whole program, and on a GPU returns before it is done.
  void run();
  // One run without the graph, on the main stream. `visit` gets each launch in order, and calls
  // `run` to start it: once for a plain run, more often to time it, or never to leave it out.
  void walk(const std::function<void(const LaunchInfo&, const std::function<void()>& run)>& visit);

  std::vector<LaunchInfo> launches() const;
  size_t arena_bytes() const;
  // A line for each launch: stream, name, shapes, FLOPs, bytes and live memory.
  std::string listing() const;

 private:
  friend struct ProgramInternals;
  struct State;
  explicit Program(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace ddpm
