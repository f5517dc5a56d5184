// Input: a byte of options, then up to four files with "|||" between them.
#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ddpm;
  if (size == 0) return 0;
  std::string_view input = fuzz::text_of(data + 1, size - 1);
  Path folder;
  for (const char* name : {"train-images-idx3-ubyte", "train-labels-idx1-ubyte",
                           "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"}) {
    const std::string_view part = fuzz::next_part(input);
    const Path path = fuzz::save_input(Path("idx") / name, part);
    if (part.empty()) std::filesystem::remove(path);
    folder = path.parent_path();
  }
  fuzz::decode_data(folder, data[0]);
  return 0;
}
