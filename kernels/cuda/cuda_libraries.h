#pragma once

#include "kernels/core/device.h"
#include "kernels/products/libraries.h"

namespace ddpm::cuda {

// cuDNN and cuBLASLt. Each is started when it is first needed. `card` goes into the choices' keys.
std::unique_ptr<Libraries> make_libraries(Device& device, const std::string& card);

}  // namespace ddpm::cuda
