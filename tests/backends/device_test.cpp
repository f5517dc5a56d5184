#include <gmock/gmock.h>

#include <numeric>

#include "kernels/core/build_info.h"
#include "tests/support/devices.h"
#include "tests/support/operands.h"

namespace ddpm::test {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class DeviceBasics : public OnEachDevice {
 protected:
  static constexpr size_t kBytes = 3 * sizeof(float);
  DeviceArray array(const std::vector<double>& values) { return {*device, DType::f32, values}; }
};

TEST_P(DeviceBasics, MemoryIsAlignedAndOutlivesTheDevice) {
  std::vector<Device::Memory> blocks;
  for (const size_t bytes : {0, 1, 1000, 3 << 20}) {
    blocks.push_back(device->allocate(bytes));
    EXPECT_NE(blocks.back(), nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks.back().get()) % 256, 0U);
  }
  device.reset();
}

TEST_P(DeviceBasics, RunningOutOfMemoryIsAClearErrorAndHarmless) {
  EXPECT_THAT([&] { device->allocate(size_t{1} << 46); },
              ThrowsMessage<Error>(HasSubstr("out of memory")));
  EXPECT_EQ(array({1, 2, 3}).values(), (std::vector<double>{1, 2, 3}));
}

TEST_P(DeviceBasics, PeakCoversWhatWasHeld) {
  constexpr size_t kHeld = 64 << 20;
  {
    const Device::Memory memory = device->allocate(kHeld);
    device->zero(memory.get(), kHeld);
    device->synchronize();
  }
  EXPECT_GE(device->peak_bytes(), kHeld);
  EXPECT_GT(device->free_bytes(), kHeld);
}

TEST_P(DeviceBasics, StagedUploadReachesTheMainStream) {
  const Device::Memory staging = device->allocate_staging(kBytes);
  std::iota(static_cast<float*>(staging.get()), static_cast<float*>(staging.get()) + 3, 4.0F);
  const DeviceArray values = array({0, 0, 0});
  device->use_stream(StreamId::transfer);
  device->upload_async(values.data(), staging.get(), kBytes);
  const auto uploaded = device->mark(false);
  device->use_stream(StreamId::main);
  device->wait_for(*uploaded);
  device->zero(values.data(), sizeof(float));
  EXPECT_EQ(values.values(), (std::vector<double>{0, 5, 6}));
}

TEST_P(DeviceBasics, CaptureWaitsAndThenRepeatsWorkOnSeveralStreams) {
  const DeviceArray source = array({1, 2, 3});
  const DeviceArray middle = array({7, 7, 7});
  const DeviceArray target = array({9, 9, 9});
  const auto hand_over = [&](StreamId stream) {
    const auto done = device->mark(false);
    device->use_stream(stream);
    device->wait_for(*done);
  };
  const auto replay = device->capture([&] {
    device->copy(middle.data(), source.data(), kBytes);
    hand_over(StreamId::side);
    device->annotate("side", [&] { device->copy(target.data(), middle.data(), kBytes); });
    hand_over(StreamId::main);
    device->zero(source.data(), sizeof(float));
  });
  EXPECT_EQ(target.values(), (std::vector<double>{9, 9, 9}));
  replay();
  EXPECT_EQ(target.values(), (std::vector<double>{1, 2, 3}));
  replay();
  EXPECT_EQ(target.values(), (std::vector<double>{0, 2, 3}));
}

TEST_P(DeviceBasics, WorksAfterAnErrorInsideACapture) {
  EXPECT_THROW(device->capture([] { throw Error("stop"); })(), Error);
  EXPECT_EQ(array({1, 2, 3}).values(), (std::vector<double>{1, 2, 3}));
}

TEST_P(DeviceBasics, TimedMarksAreInOrderAlsoInsideACapture) {
  const Device::Memory memory = device->allocate(8 << 20);
  std::shared_ptr<Event> start;
  std::shared_ptr<Event> end;
  const std::function<void()> work = [&] {
    start = device->mark(true);
    device->zero(memory.get(), 8 << 20);
    end = device->mark(true);
  };
  work();
  EXPECT_GT(end->milliseconds_since(*start), 0);
  device->capture(work)();
  device->synchronize();
  EXPECT_GT(end->milliseconds_since(*start), 0);
}

TEST_P(DeviceBasics, TheRefusalOfAGpuThatIsNotThereNamesTheFlag) {
  const char* reason = open_device()->is_cuda() ? "there is no cuda:999" : "no GPU can be used";
  EXPECT_THAT([] { open_device({.name = "cuda:999"}); },
              ThrowsMessage<Error>(::testing::AllOf(HasSubstr(reason), HasSubstr("`device"))));
}

DDPM_ON_EACH_DEVICE(DeviceBasics);

TEST(OpenDevice, CpuTakesItsOptions) {
  EXPECT_EQ(open_device({.name = "cpu"})->precision, Precision::fp32);
  const auto device = open_device({.name = "cpu", .precision = Precision::bf16, .threads = 3});
  EXPECT_EQ(device->name(), "CPU (3 threads)");
  EXPECT_EQ(device->activation_type(), DType::bf16);
  EXPECT_FALSE(device->tuning.for_gpu);
}

TEST(OpenDevice, RefusesWhatItCannotOpen) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_THAT([&] { open_device({.name = name}); },
                ThrowsMessage<Error>(HasSubstr("unknown device")));
  }
  EXPECT_THAT([] { open_device({.threads = -1}); }, ThrowsMessage<Error>(HasSubstr("threads")));
}

TEST(BuildDescription, NamesTheVersionAndCuda) {
  EXPECT_THAT(build_description(), ::testing::ContainsRegex("^ddpm [0-9]+\\.[0-9]+\\.[0-9]+\n"));
#ifdef DDPM_WITH_CUDA
  EXPECT_THAT(build_description(), HasSubstr("cuDNN 9."));
#else
  EXPECT_THAT(build_description(), HasSubstr("CUDA: none"));
#endif
}

}  // namespace
}  // namespace ddpm::test
