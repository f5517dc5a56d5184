// The calls by which nvcc's host code registers its PTX and launches kernels.
#include <cxxabi.h>
#include <fatbinary_section.h>

#include <optional>

#include "tests/simulator/ptx/decoder.h"
#include "tests/simulator/runtime/call.h"

using namespace simulator;
namespace {

struct LoadedKernel {
  Code code;
  std::string name;
  uint64_t most_dynamic_bytes;
};

// One source file's kernels and variables. Each card has its own copy of them.
struct Binary {
  struct OnCard {
    std::map<std::string, uint64_t> addresses;
    std::map<std::string, LoadedKernel> kernels;
  };
  const std::byte* bytes = nullptr;
  std::optional<Module> module;
  std::map<int, OnCard> cards;

  // A fat binary is a header of 16 bytes and entries, each with its kind, sizes and architecture.
  // The driver takes the newest PTX that the card can run.
  std::string_view choose_ptx() const {
    std::map<int, std::string_view> texts;
    for (const std::byte* at = bytes + 16; at < bytes + 16 + read_as<uint64_t>(bytes, 1);) {
      const std::byte* content = at + read_as<uint32_t>(at, 1);
      const std::string_view text(reinterpret_cast<const char*>(content), read_as<uint64_t>(at, 1));
      const int architecture = read_as<int32_t>(at, 7);
      if (read_as<uint16_t>(at, 0) == 1 && architecture <= card().capability) {
        texts[architecture] = text.substr(0, text.find('\0'));
      }
      at = content + text.size();
    }
    require(!texts.empty() && texts.rbegin()->second.find(".version ") != std::string::npos,
            "the program has no uncompressed PTX that a {} can run", card().name);
    return texts.rbegin()->second;
  }

  OnCard& load() try {
    if (!module) module = parse_ptx(choose_ptx());
    if (cards.contains(current_card)) return cards[current_card];
    auto& addresses = cards[current_card].addresses;
    for (const Variable& variable : module->variables) {
      if (variable.space == "shared") continue;
      const Allocation& made =
          *allocate(variable.bytes() + (variable.count == 0), Allocation::kVariable, current_card);
      addresses[variable.name] = made.address;
      const size_t size = bits_of(variable.type) / 8;
      for (size_t i = 0; i < variable.values.size(); ++i) {
        const std::string& word = variable.values[i];
        if (!is_number(word) && !addresses.contains(word)) fault("unknown address: {}", word);
        const uint64_t value =
            is_number(word) ? parse_number(word, variable.type) : addresses[word];
        std::memcpy(made.bytes.get() + i * size, &value, size);
      }
    }
    return cards[current_card];
  } catch (const Fault& thrown) {
    report(thrown.what, host_call_site());
  }
};

struct Symbol {
  Binary* binary;
  std::string name;
};
using Symbols = std::map<const void*, Symbol>;  // by the host's stand-in for each

const Symbol& symbol_of(const void* host) {
  require(lasting<Symbols>().contains(host), "this is not a kernel or a variable of the device");
  return lasting<Symbols>().at(host);
}

void* place_in(const void* host, size_t offset) {
  const Call call;
  return pointer_to(symbol_of(host).binary->load().addresses.at(symbol_of(host).name) + offset);
}

LoadedKernel& kernel_of(const Symbol& symbol) {
  auto& [addresses, kernels] = symbol.binary->load();
  if (kernels.contains(symbol.name)) return kernels.at(symbol.name);
  Code code = decode_kernel(symbol.binary->module.value(), symbol.name, addresses);
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(symbol.name.c_str(), nullptr, nullptr, nullptr), std::free);
  const uint64_t room = kDefaultSharedBytes - code.static_shared_bytes;
  return kernels[symbol.name] = {std::move(code), readable ? readable.get() : symbol.name, room};
}

void check_limit(const LoadedKernel& kernel, const std::string& what, uint64_t asked,
                 uint64_t most) {
  require(asked <= most, "launch past the limits of the {}: {} is {}, over {}\n  in the kernel {}",
          card().name, what, asked, most, kernel.name);
}

void check_limits(const LoadedKernel& kernel, const Geometry& geometry) {
  const auto [grid, block, shared_bytes, starts_early] = geometry;
  for (int i = 0; i < 3; ++i) {
    require(grid[i] > 0 && block[i] > 0, "an empty launch\n  in the kernel {}", kernel.name);
    check_limit(kernel, fmt::format("gridDim.{}", "xyz"[i]), grid[i], kMostGrid[i]);
    check_limit(kernel, fmt::format("blockDim.{}", "xyz"[i]), block[i], kMostBlock[i]);
  }
  check_limit(kernel, "a block's size", block[0] * block[1] * block[2], kernel.code.most_threads);
  check_limit(kernel, "dynamic shared memory", shared_bytes, kernel.most_dynamic_bytes);
}

thread_local std::vector<std::tuple<dim3, dim3, size_t, cudaStream_t>> configurations;

}  // namespace

cudaError_t cudaLaunchKernel(const void* host, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t launch = {grid, block, shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelExC(&launch, host, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* host,
                                void** arguments) {
  const Call call;
  const auto [grid, block, shared_bytes, stream, attributes, attribute_count] = *launch;
  bool starts_early = false;
  for (const cudaLaunchAttribute& attribute : std::span(attributes, attribute_count)) {
    require(attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization &&
                card().capability >= 90,
            "the {} has no such attribute of a launch", card().name);
    starts_early = attribute.val.programmaticStreamSerializationAllowed != 0;
  }
  const Symbol& symbol = symbol_of(host);
  LoadedKernel& kernel = kernel_of(symbol);
  const Geometry geometry = {
      {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes, starts_early};
  check_limits(kernel, geometry);
  std::vector<std::byte> parameters;
  for (const auto& [begin, end] : kernel.code.parameters) {
    parameters.resize(end);
    std::memcpy(&parameters[begin], *arguments++, end - begin);
  }
  const Module& module = symbol.binary->module.value();
  enqueue(stream, {"the kernel " + kernel.name, [&kernel, &module, geometry, parameters](
                                                    GlobalMemory& memory, Counts& counts) mutable {
                     run_kernel(module, kernel.code, geometry, parameters, memory, counts);
                   }});
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* host, cudaFuncAttribute attribute, int value) {
  const Call call;
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;
  require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, "unknown kernel attribute");
  LoadedKernel& kernel = kernel_of(symbol_of(host));
  kernel.most_dynamic_bytes = value;
  check_limit(kernel, "shared memory", value + kernel.code.static_shared_bytes,
              card().most_shared_bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyToSymbol(const void* host, const void* from, size_t size, size_t offset,
                               cudaMemcpyKind kind) {
  return cudaMemcpy(place_in(host, offset), from, size, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* host, size_t size, size_t offset,
                                 cudaMemcpyKind kind) {
  return cudaMemcpy(to, place_in(host, offset), size, kind);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the names are nvcc's
extern "C" {

void** __cudaRegisterFatBinary(const __fatBinC_Wrapper_t* wrapper) {
  void** handle = nullptr;
  create<Binary>(&handle).bytes = reinterpret_cast<const std::byte*>(wrapper->data);
  return handle;
}
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}
char __cudaInitModule(void** /*handle*/) { return 1; }
// Both are given more arguments, which nothing here needs.
void __cudaRegisterFunction(void** handle, const void* host, char* /*name*/, const char* name) {
  lasting<Symbols>()[host] = {object_of<Binary>(handle).get(), name};
}
void __cudaRegisterVar(void** handle, const void* host, char* same_name, const char* name) {
  __cudaRegisterFunction(handle, host, same_name, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configurations.emplace_back(grid, block, shared, stream);
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  std::tie(*grid, *block, *shared, *stream) = configurations.back();
  configurations.pop_back();
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* host) {
  *kernel = host;
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
}
// NOLINTEND(bugprone-reserved-identifier)
