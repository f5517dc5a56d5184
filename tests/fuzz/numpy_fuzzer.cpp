// Input: a byte of options, then a .npy or .npz file.
#include "engine/io/images.h"
#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ddpm;
  if (size == 0) return 0;
  const Path path = fuzz::save_input("array.npy", fuzz::text_of(data + 1, size - 1));
  fuzz::decode_data(path, data[0]);
  fuzz::allow_refusal([&] { fuzz::check(read_npy_images(path).count() > 0, "there are images"); });
  return 0;
}
