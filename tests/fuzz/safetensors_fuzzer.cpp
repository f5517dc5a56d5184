// Input: 0 and a whole file; or another byte, a header, "|||" and the data, which spares the
// fuzzer keeping the header's length right.
#include "engine/io/numbers.h"
#include "engine/io/safetensors.h"
#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ddpm;
  if (size == 0) return 0;
  std::string_view input = fuzz::text_of(data + 1, size - 1);
  std::string bytes;
  if (data[0] != 0) {
    const std::string_view header = fuzz::next_part(input);
    const uint64_t length = header.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(header);
  }
  const Path path = fuzz::save_input("model.safetensors", bytes.append(input));
  fuzz::allow_refusal([&] {
    const SafetensorsFile file(path);
    for (const auto& tensor : file.shapes()) {
      fuzz::allow_refusal([&] {
        fuzz::check(std::ssize(file.floats(tensor.first)) == array_bytes(tensor.second, 1),
                    "a tensor's values fill its shape");
      });
    }
  });
  return 0;
}
