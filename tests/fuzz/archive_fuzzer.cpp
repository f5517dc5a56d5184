// Input: a byte of options, then a zip or tar archive, which may hold shards.
#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ddpm;
  if (size == 0) return 0;
  const std::string_view bytes = fuzz::text_of(data + 1, size - 1);
  fuzz::decode_data(fuzz::save_input(bytes.starts_with("PK") ? "set.zip" : "set.tar", bytes),
                    data[0]);
  return 0;
}
