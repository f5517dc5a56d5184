#pragma once

#include <memory>
#include <optional>

#include "kernels/core/device.h"

namespace ddpm::cpu {

// The CPU has no tensor cores: it computes tf32 as fp32, and for bf16 and fp16 it only stores less.
std::shared_ptr<Device> make_device(std::optional<Precision> precision);

}  // namespace ddpm::cpu
