#include "kernels/cuda/cudnn_descriptor.h"

#include <array>

#include "kernels/core/portable.h"
#include "kernels/cuda/status.h"

namespace ddpm::cuda {

void check_cudnn(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size() - 1);
  forget_last_error();
  fail("cuDNN could not {}: {} {}", action, cudnnGetErrorString(status), reason.data());
}

Descriptor::State::~State() {
  if (raw != nullptr) cudnnBackendDestroyDescriptor(raw);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t kind) {
  check_cudnn(cudnnBackendCreateDescriptor(kind, &state_->raw), "create a descriptor");
}

Descriptor& Descriptor::set_parts(Attribute attribute, const std::vector<Descriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> raw_parts;
  for (const Descriptor& part : parts) {
    raw_parts.push_back(part.raw());
    state_->sources.push_back(part.state_);
  }
  return set_raw(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts), raw_parts.data());
}

Descriptor& Descriptor::finalize(const char* action) {
  check_cudnn(cudnnBackendFinalize(raw()), action);
  return *this;
}

bool Descriptor::finalize_if_supported(const char* action) {
  const cudnnStatus_t status = cudnnBackendFinalize(raw());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check_cudnn(status, action);
  return true;
}

std::vector<Descriptor> Descriptor::get_parts(Attribute attribute,
                                              cudnnBackendDescriptorType_t kind,
                                              int64_t most) const {
  // cuDNN fills in descriptors that the caller has created.
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> raw_parts;
  for (int64_t i = 0; i < most; ++i) {
    Descriptor& part = parts.emplace_back(kind);
    part.state_->sources.push_back(state_);
    raw_parts.push_back(part.raw());
  }
  if (most == 0) return parts;
  const int64_t count = get_raw(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, raw_parts.data());
  parts.erase(parts.begin() + lesser(count, most), parts.end());
  return parts;
}

Descriptor& Descriptor::set_raw(Attribute attribute, cudnnBackendAttributeType_t type,
                                int64_t count, const void* values) {
  check_cudnn(cudnnBackendSetAttribute(raw(), attribute, type, count, values), "set an attribute");
  return *this;
}

int64_t Descriptor::get_raw(Attribute attribute, cudnnBackendAttributeType_t type, int64_t most,
                            void* values) const {
  int64_t count = 0;
  check_cudnn(cudnnBackendGetAttribute(raw(), attribute, type, most, &count, values),
              "read an attribute");
  return count;
}

}  // namespace ddpm::cuda
