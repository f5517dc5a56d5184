#include "kernels/devices/open_device.h"

#include <charconv>
#include <string_view>

#include "kernels/core/check.h"
#include "kernels/core/option_name.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/host_limits.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/devices/cpu_device.h"

namespace ddpm {
namespace {

// The N of "cuda:N".
std::optional<int> parse_gpu_index(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int index = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
  if (error != std::errc() || stop != end || index < 0) return std::nullopt;
  return index;
}

std::shared_ptr<Device> open_named_device(const DeviceOptions& options) {
  const std::optional<int> named_index = parse_gpu_index(options.name);
  DDPM_REQUIRE(
      named_index || options.name == "auto" || options.name == "cpu" || options.name == "cuda",
      "unknown device '{}': use auto, cpu, cuda or cuda:N", options.name);
  if (options.name == "cpu") return cpu::make_device(options.precision);

#ifdef DDPM_WITH_CUDA
  const cuda::GpuCensus gpus = cuda::count_gpus();
  if (options.name == "auto" && gpus.count == 0 && !gpus.driver_is_broken) {
    return cpu::make_device(options.precision);
  }
  DDPM_REQUIRE(gpus.count > 0, "no GPU can be used: {}. Use {} to run without one", gpus.why_none,
               option_name("device", "cpu"));
  // A launcher may show each rank all of the machine's GPUs, or only its own.
  const int index = named_index.value_or(gpus.count == 1 ? 0 : options.local_rank);
  DDPM_REQUIRE(
      index < gpus.count, "there is no cuda:{}: this process sees {} GPU(s). {}", index, gpus.count,
      named_index
          ? fmt::format("Give {} a lower number: the first is cuda:0", option_name("device"))
          : "Start at most one process for each GPU");
  return cuda::make_device(index, options.precision);
#else
  DDPM_REQUIRE(options.name == "auto",
               "no GPU can be used: this build has no CUDA. Use {}, or install the CUDA "
               "toolkit and cuDNN and configure with -DDDPM_CUDA=ON",
               option_name("device", "cpu"));
  return cpu::make_device(options.precision);
#endif
}

}  // namespace

std::shared_ptr<Device> open_device(const DeviceOptions& options) {
  constexpr int kMostThreads = 1024;  // OpenMP ends the process when it cannot start a thread
  DDPM_REQUIRE(options.threads >= 0 && options.threads <= kMostThreads,
               "the number of threads must be from 1 to {}, or 0 for every core, not {}",
               kMostThreads, options.threads);
  std::shared_ptr<Device> device = open_named_device(options);
  device->threads = options.threads > 0 ? options.threads : cpu::usable_cores();
  if (!device->is_cuda()) {
    device->threads = cpu::reserve_blas_buffers(device->threads, options.threads > 0);
  }
  return device;
}

}  // namespace ddpm
