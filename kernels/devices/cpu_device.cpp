// Work on the CPU is done by the time its call returns, so streams, events and graphs are trivial.
#include "kernels/devices/cpu_device.h"

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "kernels/core/check.h"
#include "kernels/cpu/contention.h"
#include "kernels/cpu/host_limits.h"
#include "kernels/cpu/tasks.h"
#include "kernels/products/libraries.h"

namespace ddpm::cpu {
namespace {

class CpuEvent final : public Event {
 public:
  void synchronize() override {}
  double milliseconds_since(const Event& earlier) override {
    const auto elapsed = time_ - dynamic_cast<const CpuEvent&>(earlier).time_;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

// No result depends on the number of threads, so a replay may take fewer than were planned for.
class TeamScope {
 public:
  TeamScope(Device& device, int threads)
      : device_(device),
        asked_(std::exchange(device.threads, threads)),
        limit_before_(std::exchange(thread_limit, threads)) {}
  TeamScope(const TeamScope&) = delete;
  TeamScope& operator=(const TeamScope&) = delete;
  ~TeamScope() {
    device_.threads = asked_;
    thread_limit = limit_before_;
  }

 private:
  Device& device_;
  int asked_, limit_before_;
};

class CpuDevice final : public Device {
 public:
  bool is_cuda() const override { return false; }
  std::string name() const override {
    return fmt::format("CPU ({} thread{})", threads, threads == 1 ? "" : "s");
  }

  Memory allocate(size_t bytes) override {
    constexpr size_t kHugePage = 2 << 20;
    const bool large = bytes >= kHugePage;
    // Linux grants memory that it does not have, and kills the process that then touches it.
    const bool fits = !large || bytes <= free_bytes();
    void* memory = nullptr;
    if (!fits || posix_memalign(&memory, large ? kHugePage : 256, greater<size_t>(bytes, 1)) != 0) {
      fail("out of memory: {} MiB are needed and {} MiB are free. Try a smaller batch", bytes >> 20,
           free_bytes() >> 20);
    }
    // Only a hint. Kernels stride through the arena, and small pages make that miss the TLB.
    if (large) madvise(memory, bytes, MADV_HUGEPAGE);
    return {memory, std::free};
  }
  Memory allocate_staging(size_t bytes) override { return allocate(bytes); }
  size_t free_bytes() const override { return available_memory(); }
  size_t peak_bytes() const override { return peak_resident_bytes(); }

  void upload(void* to, const void* host, size_t bytes) override { copy(to, host, bytes); }
  void download(void* host, const void* from, size_t bytes) override { copy(host, from, bytes); }
  void upload_async(void* to, const void* staging, size_t bytes) override {
    copy(to, staging, bytes);
  }
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void zero(void* to, size_t bytes) override {
    if (bytes > 0) std::memset(to, 0, bytes);
  }
  void synchronize() override {}

  void use_stream(StreamId /*stream*/) override {}
  void* stream() const override { return nullptr; }
  std::shared_ptr<Event> mark(bool /*timed*/) override { return std::make_shared<CpuEvent>(); }
  void wait_for(const Event& /*event*/) override {}

  std::function<void()> capture(std::function<void()> work) override {
    return [this, work = std::move(work)] {
      const auto start = std::chrono::steady_clock::now();
      const TeamScope scope(*this, team_.size(threads));
      work();
      team_.watch(threads, start);
    };
  }
  void annotate(const std::string& /*name*/, const std::function<void()>& work) override { work(); }

  Libraries& libraries() override { return libraries_; }

 private:
  Libraries libraries_{*this};
  Team team_;
};

}  // namespace

std::shared_ptr<Device> make_device(std::optional<Precision> precision) {
  auto device = std::make_shared<CpuDevice>();
  device->precision = precision.value_or(Precision::fp32);
  return device;
}

}  // namespace ddpm::cpu
