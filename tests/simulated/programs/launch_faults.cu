// Faults that only a launch's declared operands show: `launch_faults NAME [mended]`.
// The comment "here: NAME" marks the line that the report must give.
#include "engine/program.h"
#include "kernels/core/parallel.h"

using namespace ddpm;

struct Twice {
  const float* x;
  float* y;

  DDPM_BOTH void operator()(int64_t i) const {
    y[i] = 2 * x[i];  // here: next_tensor, written_operand, stale_temporary
  }
};

void submit_twice(const Tensor& x, const Tensor& y, int64_t count, bool declares_write = true) {
  submit({{"twice"}, [=](Operands& use) -> Launch::Work {
            const Twice body = {use.read(x).as<float>(),
                                declares_write ? use.write(y).as<float>()
                                               : const_cast<float*>(use.read(y).as<float>())};
            return [=](Device& device) { for_each(device, count, body); };
          }});
}

int main(int count, char** words) {
  const std::string name = words[1];
  const auto planted = [&](const char* wanted) { return name == wanted && count == 2; };
  set_current_device(open_device({.name = "cuda"}));
  const Tensor x = Tensor::zeros({256}), y = Tensor::zeros({256});
  Program program([&] {
    // Both lie in one allocation, and `late` takes the place that `early` had.
    const Tensor early = Tensor::empty({128}), neighbour = Tensor::empty({128});
    submit_twice(x, neighbour, planted("next_tensor") ? 129 : 128);
    submit_twice(x, early, 128);
    submit_twice(early, y, 128, !planted("written_operand"));
    const Tensor late = Tensor::empty({128});
    submit_twice(neighbour, late, planted("stale_temporary") ? 127 : 128);
    submit_twice(late, y, 128);
  });
  program.run();
  current_device()->synchronize();
}
