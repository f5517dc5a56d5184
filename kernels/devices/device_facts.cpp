#include "kernels/devices/device_facts.h"

#include "kernels/cpu/blas.h"
#include "kernels/cuda/card_facts.h"

namespace ddpm {

DeviceFacts facts_of(const Device& device) {
  DeviceFacts facts = {{"device", device.name()}};
#ifdef DDPM_WITH_CUDA
  if (device.is_cuda()) cuda::add_card_facts(device, facts);
#endif
  facts.emplace_back("BLAS", cpu::blas_version());
  return facts;
}

}  // namespace ddpm
