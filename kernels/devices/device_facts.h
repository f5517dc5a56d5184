// What a bug report should say of a device and of the software under it.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kernels/core/device.h"

namespace ddpm {

// Such as {"cuDNN", "9.13.0"}, in the order in which to show them.
using DeviceFacts = std::vector<std::pair<std::string, std::string>>;

DeviceFacts facts_of(const Device& device);

}  // namespace ddpm
