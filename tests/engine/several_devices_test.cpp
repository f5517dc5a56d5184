// Two devices in one process, and a device in a thread that did not open it.
#include <future>

#include "engine/nn.h"
#include "engine/program.h"
#include "engine/storage.h"
#include "kernels/cuda/cuda_device.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// Calls both libraries, and a kernel that has to ask for its 61 KiB of shared memory.
Tensor work_of_every_kind() {
  const Tensor x = Tensor::randn({1, 38, 38, 8}, 1), gamma = Tensor::randn({8}, 2);
  const Tensor normed = group_norm(x, gamma, gamma, 1, 1e-5F);
  const Tensor convolved = conv2d(normed, Tensor::randn({8, 3, 3, 8}, 3), {});
  return linear(convolved, Tensor::randn({8, 8}, 4)).keep();
}

class SeveralDevices : public WithDevice {
 protected:
  // On a second GPU where there is one.
  std::shared_ptr<Device> open_another() const {
    std::string name = "cpu";
#ifdef DDPM_WITH_CUDA
    if (device->is_cuda()) name = cuda::count_gpus().count > 1 ? "cuda:1" : "cuda:0";
#endif
    return open_device({.name = name, .precision = Precision::fp32});
  }

  void expect_right(const Tensor& result) const {
    EXPECT_LT(relative_error(result.to_vector(), expected_), 1e-4);
  }

 private:
  std::vector<float> expected_ = [] {
    const DeviceScope scope(open_device({.name = "cpu"}));
    return work_of_every_kind().to_vector();
  }();
};

TEST_P(SeveralDevices, TakeTurnsInOneThread) {
  const std::shared_ptr<Device> devices[] = {device, open_another()};
  std::vector<Program> programs;
  Tensor results[2];
  for (const int i : {0, 1}) {
    const DeviceScope scope(devices[i]);
    expect_right(work_of_every_kind());
    programs.emplace_back([&] { results[i] = work_of_every_kind(); });
  }
  std::shared_ptr<Event> starts[2], ends[2];
  for (const int i : {0, 1}) programs[i].prepare();
  for (const int i : {0, 1}) starts[i] = devices[i]->mark(true);
  for (const int i : {0, 1}) programs[i].run();
  for (const int i : {0, 1}) ends[i] = devices[i]->mark(true);
  for (const int i : {0, 1}) EXPECT_GT(ends[i]->milliseconds_since(*starts[i]), 0);
  for (const int i : {0, 1}) expect_right(results[i]);
}

// A new thread starts on the first GPU, whichever its parent had.
TEST_P(SeveralDevices, WorkInAThreadThatDidNotOpenThem) {
  const DeviceScope scope(open_another());
  const auto in_a_new_thread = [other = current_device()](const std::function<void()>& work) {
    std::async(std::launch::async, [&] {
      const DeviceScope own(other);
      work();
    }).get();
  };
  in_a_new_thread([&] { expect_right(work_of_every_kind()); });
  Tensor result;
  Program program([&] { result = work_of_every_kind(); });
  in_a_new_thread([&] { program.prepare(); });
  in_a_new_thread([&] { program.run(); });
  in_a_new_thread([&] { expect_right(result); });
}

DDPM_ON_EACH_DEVICE(SeveralDevices);

}  // namespace
}  // namespace ddpm::test
