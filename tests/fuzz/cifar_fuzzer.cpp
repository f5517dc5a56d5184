// Input: a byte of options, whose top bit chooses CIFAR-100; then the class names, a training file
// and a test file, with "|||" between them.
#include <array>

#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ddpm;
  if (size == 0) return 0;
  std::string_view input = fuzz::text_of(data + 1, size - 1);
  constexpr std::array ten = {"10/batches.meta.txt", "10/data_batch_1.bin", "10/test_batch.bin"};
  constexpr std::array hundred = {"100/fine_label_names.txt", "100/train.bin", "100/test.bin"};
  Path folder;
  std::string_view part;
  for (const char* name : data[0] >= 128 ? hundred : ten) {
    part = fuzz::next_part(input);
    const Path path = fuzz::save_input(name, part);
    if (part.empty()) std::filesystem::remove(path);
    folder = path.parent_path();
  }
  fuzz::decode_data(folder, data[0]);
  if (!part.empty()) fuzz::decode_data(fuzz::save_input("renamed.bin", part), data[0]);
  return 0;
}
