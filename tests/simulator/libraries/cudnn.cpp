// A stand-in for cuDNN's backend calls, with a few engines for convolutions. The real library
// checks the types of attributes, in tests/cudnn.
#include "tests/simulator/libraries/cudnn_descriptor.h"

using namespace simulator;
namespace {

using Handle = cudnnBackendDescriptor_t;
using Result = cudnnStatus_t;
using Type = cudnnBackendAttributeType_t;

// The fastest first. Engine 47 adds its parts in bf16, as the real one seems to before Hopper.
std::vector<Descriptor> list_configurations(const Descriptor& heuristics) {
  Convolution graph(heuristics.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  std::vector<Descriptor> found;
  const auto offer = [&](int64_t index, const Method& method, std::vector<int64_t> notes = {}) {
    Descriptor knob = {CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR},
               engine = {CUDNN_BACKEND_ENGINE_DESCRIPTOR};
    knob.numbers = {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, {CUDNN_KNOB_TYPE_SPLIT_K_SLC}},
                    {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {method.parts}}};
    engine.numbers = {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {index}},
                      {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, std::move(notes)},
                      {CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, {}}};
    Descriptor& made = found.emplace_back(Descriptor{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR});
    made.parts = {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}},
                  {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, {knob}}};
    graph.method = method;
    made.plan = std::make_shared<Convolution>(graph);
  };
  const int capability = card().capability;
  const bool splits = graph.pass == Convolution::kWeightGradient;
  if (graph.type == kBf16 && capability < 80) return {};
  // The real one has no other engine for these either.
  const bool is_lopsided =
      graph.pass == Convolution::kDataGradient && !graph.type && graph.has_uneven_padding;
  if (heuristics.number(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK) {
    offer(0, {1, 1'000'000});
    return found;
  }
  if (is_lopsided) return {};
  if (planted_flaw() != kNoFlaw) offer(99, {16, 1, 0, false, planted_flaw()});
  if (splits) offer(1, {1, 1, 0, false, kUnrepeatable}, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC});
  if (splits && graph.type == kBf16 && capability < 90) offer(47, {24, 2, 0, false, kInaccurate});
  // Real engines often copy their operands to another layout first, in a workspace.
  if (capability >= 80 || graph.type)
    offer(46, {2, 3, graph.operand_bytes, !graph.type}, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE});
  offer(28, {1, 8, graph.operand_bytes});
  offer(34, {1, 9});
  return found;
}

size_t bytes_of(Type type) {
  if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE)
    return 8;
  return type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR ? 1 : 4;
}

Descriptor& descriptor_of(Handle handle, bool is_final) {
  Descriptor& found = *object_of<Descriptor>(handle);
  require(found.is_final == is_final, "cuDNN: a descriptor is {} finalised",
          is_final ? "not" : "already");
  return found;
}

}  // namespace

size_t cudnnGetVersion() { return loaded_version("cudnn", CUDNN_VERSION); }
size_t cudnnGetCudartVersion() { return loaded_version("cudnn-cuda", CUDART_VERSION); }
Result cudnnGraphVersionCheck() {
  return loaded_version("cudnn-graph", cudnnGetVersion()) == cudnnGetVersion()
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH;
}
const char* cudnnGetErrorString(Result /*status*/) { return "CUDNN_STATUS_NOT_SUPPORTED"; }
void cudnnGetLastErrorString(char* message, size_t /*size*/) { *message = '\0'; }
Result cudnnCreate(cudnnHandle_t* handle) { return create_library<Result>(handle); }
Result cudnnDestroy(cudnnHandle_t handle) { return destroy<Library, Result>(handle); }
Result cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  object_of<Library>(handle)->stream = stream;
  return {};
}

Result cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, Handle* handle) {
  require(kind != CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, "only the real cuDNN plans with no card");
  create<Descriptor>(handle) = {.kind = kind, .is_final = false};
  return {};
}
Result cudnnBackendDestroyDescriptor(Handle handle) { return destroy<Descriptor, Result>(handle); }

Result cudnnBackendSetAttribute(Handle handle, Attribute name, Type type, int64_t count,
                                const void* from) {
  Descriptor& descriptor = descriptor_of(handle, false);
  for (int64_t i = 0, size = bytes_of(type); i < count; ++i) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      descriptor.parts[name].push_back(descriptor_of(static_cast<const Handle*>(from)[i], true));
    } else {
      const char* value = static_cast<const char*>(from) + i * size;
      std::memcpy(&descriptor.numbers[name].emplace_back(), value, size);
    }
  }
  return {};
}

Result cudnnBackendGetAttribute(Handle handle, Attribute name, Type type, int64_t most,
                                int64_t* count, void* to) {
  const Descriptor& asked = descriptor_of(handle, true);
  const bool wants_parts = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  require(wants_parts ? asked.parts.contains(name) : asked.numbers.contains(name),
          "cuDNN: unknown attribute {}", +name);
  *count = wants_parts ? std::ssize(asked.parts.at(name)) : std::ssize(asked.numbers.at(name));
  for (int64_t i = 0, size = bytes_of(type); i < std::min(most, *count); ++i) {
    if (wants_parts) descriptor_of(static_cast<Handle*>(to)[i], false) = asked.part(name, i);
    if (!wants_parts)
      std::memcpy(static_cast<char*>(to) + i * size, &asked.numbers.at(name)[i], size);
  }
  return {};
}

Result cudnnBackendFinalize(Handle handle) {
  Descriptor& made = descriptor_of(handle, false);
  if (made.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    made.parts[CUDNN_ATTR_ENGINEHEUR_RESULTS] = list_configurations(made);
  } else if (made.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    made.plan = made.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).plan;
    made.numbers[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE].push_back(made.plan->method.workspace);
  }
  made.is_final = true;
  return {};
}

Result cudnnBackendExecute(cudnnHandle_t handle, Handle built, Handle operands) {
  Descriptor& plan = descriptor_of(built, true);
  if (!std::exchange(plan.has_run, true)) forbid_during_capture("a cuDNN plan's first run");
  object_of<Library>(handle)->check_card();
  const auto run = std::bind_front(&Convolution::run, plan.plan, descriptor_of(operands, true));
  enqueue(object_of<Library>(handle)->stream, {"cudnnBackendExecute", run});
  return {};
}
