// Input: JSON, read both as a U-Net's config.json and as a scheduler_config.json.
#include "models/diffusion/scheduler_json.h"
#include "models/unet/config_json.h"
#include "tests/fuzz/harness.h"

namespace {

// What we accept, we save; and what we save must load again, unchanged.
template <class Read, class Write>
void check_round_trip(std::string_view text, Read read, Write write) {
  using namespace ddpm;
  const auto ignore_notice = [](const std::string&) {};
  const auto load_and_save = [&](std::string_view json) {
    return to_text(write(read(parse_json(json, "input"), "input", ignore_notice)));
  };
  std::string saved;
  try {
    saved = load_and_save(text);
  } catch (const Error&) {
    return;
  }
  fuzz::check(load_and_save(saved) == saved, "a saved config loads unchanged");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ddpm;
  check_round_trip(fuzz::text_of(data, size), read_unet_config, unet_config_json);
  check_round_trip(fuzz::text_of(data, size), read_scheduler_config, scheduler_config_json);
  return 0;
}
