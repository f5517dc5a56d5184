// What the stand-ins for NVIDIA's C calls share: a lock, the current card, streams and handles.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

#include "tests/simulator/runtime/ordering.h"

namespace simulator {

inline std::recursive_mutex call_mutex;
struct Call {
  std::scoped_lock<std::recursive_mutex> lock{call_mutex};
};

inline thread_local int current_card = 0;
inline thread_local cudaError_t last_error = cudaSuccess;
// A fault that ended the context. Every wait returns it.
inline cudaError_t lasting_error = cudaSuccess;

// What the launch that this thread is making has declared, if anything.
inline thread_local std::shared_ptr<const Declaration> current_declaration;

// Runs the work, or adds it to the graph that the stream is capturing.
void enqueue(cudaStream_t stream, Work work);
// For calls that allocate, free or wait, which would end a capture on a card.
void forbid_during_capture(const char* call);

// For state that is used before `main` starts and after it ends.
template <class State>
State& lasting() {
  static State& state = *new State();
  return state;
}

// A handle is a number that is never used twice, so a stale one is always found out.
inline uint64_t last_handle = 0x100;

template <class Object>
using Handles = std::map<const void*, std::shared_ptr<Object>>;

template <class Object, class Handle>
Object& create(Handle* handle) {
  const Call call;
  *handle = static_cast<Handle>(pointer_to(++last_handle));
  return *(lasting<Handles<Object>>()[*handle] = std::make_shared<Object>());
}

template <class Object>
const std::shared_ptr<Object>& object_of(const void* handle) {
  const Call call;
  const auto found = lasting<Handles<Object>>().find(handle);
  require(found != lasting<Handles<Object>>().end(), "a handle is destroyed, or of the wrong kind");
  return found->second;
}

// Returns zero, which is success in every library.
template <class Object, class Status = cudaError_t>
Status destroy(const void* handle) {
  const Call call;
  object_of<Object>(handle);
  lasting<Handles<Object>>().erase(handle);
  return {};
}

}  // namespace simulator
