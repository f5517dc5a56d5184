#include "tests/simulator/libraries/products.h"

#include <cblas.h>
#include <omp.h>

#include <csignal>
#include <numeric>

namespace simulator {
namespace {

// Calls `use(address, first, count)` for each run of elements that lie side by side.
template <class Use>
void each_run(const Strided& tensor, const Use& use) {
  int64_t run = 1, runs = 1;
  size_t outer = tensor.sizes.size();
  while (outer > 0 && (tensor.strides[outer - 1] == run || tensor.sizes[outer - 1] == 1)) {
    run *= tensor.sizes[--outer];
  }
  for (size_t i = 0; i < outer; ++i) runs *= tensor.sizes[i];
  for (int64_t number = 0; number < runs; ++number) {
    int64_t offset = 0, rest = number;
    for (size_t i = outer; i-- > 0; rest /= tensor.sizes[i]) {
      offset += rest % tensor.sizes[i] * tensor.strides[i];
    }
    use(tensor.address + offset * (tensor.type ? 2 : 4), number * run, run);
  }
}

}  // namespace

Floats Strided::read(GlobalMemory& memory) const {
  Floats values(std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()));
  each_run(*this, [&](uint64_t at, int64_t first, int64_t count) {
    const std::byte* bytes = memory.touch_range(at, count * (type ? 2 : 4), kRead);
    if (!type) std::memcpy(&values[first], bytes, count * 4);
    for (int64_t i = 0; type && i < count; ++i)
      values[first + i] = (type == kF16 ? from_f16 : from_bf16)(read_as<uint16_t>(bytes, i));
  });
  return values;
}

void Strided::write(GlobalMemory& memory, const Floats& values) const {
  each_run(*this, [&](uint64_t at, int64_t first, int64_t count) {
    count = std::min(count, std::ssize(values) - first);
    if (count <= 0) return;
    std::byte* bytes = memory.touch_range(at, count * (type ? 2 : 4), kWrite);
    if (!type) std::memcpy(bytes, &values[first], count * 4);
    for (int64_t i = 0; type && i < count; ++i)
      write_as(bytes, i, (type == kF16 ? to_f16 : to_bf16)(values[first + i]));
  });
}

void Method::start(GlobalMemory& memory, uint64_t address) const {
  if (flaw == kCrash) std::raise(SIGKILL);
  if (flaw == kIllegalAddress) lasting_error = cudaErrorIllegalAddress;
  if (workspace > 0 && address % 256 != 0) fault("misaligned: a workspace");
  if (workspace > 0) std::memset(memory.touch_range(address, workspace, kWrite), 0xff, workspace);
}

Floats Method::multiply(int m, int n, int k, Floats a, bool a_turned, Floats b,
                        bool b_turned) const {
  for (Floats* input : {&a, &b}) {
    if (uses_tf32) std::ranges::transform(*input, input->begin(), round_to_tf32);
  }
  const int callers_threads = omp_get_max_threads();
  omp_set_num_threads(1);  // or the bits would depend on the number of cores
  Floats c(int64_t{m} * n);
  const int64_t step = std::max<int64_t>(k / parts, 1);
  const int64_t end = flaw == kWrong ? k - step : flaw == kNoRemainder ? k - k % step : k;
  for (int64_t first = 0; first < end; first += step) {
    cblas_sgemm(CblasRowMajor, a_turned ? CblasTrans : CblasNoTrans,
                b_turned ? CblasTrans : CblasNoTrans, m, n, std::min(step, end - first), 1,
                &a[a_turned ? first * m : first], a_turned ? m : k,
                &b[b_turned ? first : first * n], b_turned ? k : n, 1, c.data(), n);
    for (size_t i = 0; flaw == kInaccurate && i < c.size(); ++i) c[i] = from_bf16(to_bf16(c[i]));
  }
  omp_set_num_threads(callers_threads);
  return c;
}

void Method::store(GlobalMemory& memory, const Strided& result, Floats values) const {
  static uint64_t runs = 0;
  if (flaw == kUnrepeatable && ++runs % 2 == 0) {
    values[values.size() / 2] *= result.type ? 1 + 0x1p-7F : 1 + 0x1p-23F;
  }
  if (flaw == kUnwritten) values.pop_back();
  result.write(memory, values);
}

size_t loaded_version(const std::string& library, size_t of_headers) {
  const std::string asked = setting("DDPM_SIMULATED_VERSION", "");
  return asked.starts_with(library + "=") ? std::stoull(asked.substr(library.size() + 1))
                                          : of_headers;
}

Flaw planted_flaw() {
  constexpr std::array kNames = {"none",      "inaccurate", "wrong",           "unrepeatable",
                                 "unwritten", "harmless",   "illegal-address", "crash"};
  const auto* found = std::ranges::find(kNames, setting("DDPM_SIMULATED_FAULT", "none"));
  require(found != kNames.end(), "DDPM_SIMULATED_FAULT is not one of {}", fmt::join(kNames, ", "));
  return static_cast<Flaw>(found - kNames.begin());
}

}  // namespace simulator
