// What the stand-ins for cuDNN and cuBLASLt compute with: dense floats, and BLAS.
#pragma once

#include "tests/simulator/runtime/call.h"

namespace simulator {

using Floats = std::vector<float>;
enum Number { kFloat, kBf16, kF16 };
inline Number number_of(bool bf16, bool f16) { return bf16 ? kBf16 : f16 ? kF16 : kFloat; }

// A tensor in device memory. Its dense form has the dimensions in this order.
struct Strided {
  uint64_t address;
  Number type;
  std::vector<int64_t> sizes = {}, strides = {};

  Floats read(GlobalMemory& memory) const;
  void write(GlobalMemory& memory, const Floats& values) const;  // they may stop short of the end
};

enum Flaw {
  kNoFlaw,
  kInaccurate,      // it adds the parts of a sum in bf16
  kWrong,           // it leaves out the last part
  kUnrepeatable,    // one last bit depends on when it runs
  kUnwritten,       // it leaves the result's last element alone
  kHarmless,        // none, but it is planted
  kIllegalAddress,  // it ends the context: every later wait returns an error
  kCrash,           // it ends the process
  kNoRemainder,     // it leaves out what does not divide into the parts
};
// By DDPM_SIMULATED_FAULT. Unless it is kNoFlaw, each library's fastest candidate has this flaw.
Flaw planted_flaw();

// As DDPM_SIMULATED_VERSION says, such as cudnn=90100, or else as the headers do.
size_t loaded_version(const std::string& library, size_t of_headers);

// How a candidate computes. Each splits its sums differently, and so has bits of its own.
struct Method {
  int64_t parts, slowness;
  uint64_t workspace = 0;
  bool uses_tf32 = false;
  Flaw flaw = kNoFlaw;

  void start(GlobalMemory& memory, uint64_t workspace_address) const;
  // c[m × n] = a[m × k] · b[k × n]. Either may be stored as its transpose.
  Floats multiply(int m, int n, int k, Floats a, bool a_turned, Floats b, bool b_turned) const;
  void store(GlobalMemory& memory, const Strided& result, Floats values) const;
};

// The handle of either library.
struct Library {
  int card = current_card;
  cudaStream_t stream = nullptr;

  void check_card() const { require(card == current_card, "a library's handle is another card's"); }
};

template <class Status, class Handle>
Status create_library(Handle* handle) {
  forbid_during_capture("creating a library's handle");
  create<Library>(handle);
  return {};
}

}  // namespace simulator
