#include "apps/command.h"

#include <charconv>

#include "engine/io/text.h"
#include "models/training/option_table.h"

namespace ddpm::app {

std::string help_of(std::string_view key) { return find_train_option(key)->help; }

std::string flag_for(std::string_view member, std::string_view value) {
  const auto option = std::ranges::find(train_options(), member, &TrainOption::name);
  std::string flag = option == train_options().end() ? std::string(member) : option->key;
  std::ranges::replace(flag, '_', '-');
  if (value == "false") return "--no-" + flag;
  if (value.empty() || value == "true") return "--" + flag;
  return fmt::format("--{}{}{}", flag, value.starts_with('-') ? '=' : ' ', value);
}

void refuse_empty_values(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->get_expected_min() == 0) continue;
    option->check(
        [](const std::string& value) { return value.empty() ? "the value is empty" : ""; });
  }
}

CLI::Validator whole_number(int64_t least, int64_t most) {
  const auto check = [=](std::string& text) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
      return fmt::format("\"{}\" is not a whole number from {} to {}", text, least, most);
    }
    text = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

void add_size_flag(CLI::App& command, std::optional<ImageShape>& size) {
  command.add_option_function<std::string>(
      "--size", [&size](const std::string& text) { size = parse_size(text); },
      "N or HxW [the model's]");
}

void add_every_row_flag(CLI::App& command, std::optional<bool>& flag) {
  command.add_flag_function(
      "--every-row-a-class,!--no-every-row-a-class", [&flag](int64_t on) { flag = on > 0; },
      help_of("every-row-a-class"));
}

void add_variant_flag(CLI::App& command, std::map<std::string, std::string>& variants) {
  const auto take = [&variants](const std::vector<std::string>& requests) {
    for (const std::string& request : requests) {
      const size_t equals = request.find('=');
      DDPM_REQUIRE(equals != std::string::npos, "--variant is \"{}\", but must be KERNEL=VARIANT",
                   request);
      variants[request.substr(0, equals)] = request.substr(equals + 1);
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--variant", take, "KERNEL=VARIANT, such as conv=mma or all=plain [autotuned]")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_device_flags(CLI::App& command, DeviceRequest& device, uint64_t& seed) {
  command.add_option("--seed", seed, "Seed of the noise [0]")
      ->transform(whole_number(0, INT64_MAX));
  command.add_option("--device", device.device, help_of("device"));
  command.add_option("--precision", device.precision, help_of("precision"));
  command.add_option("--threads", device.threads, help_of("threads"))
      ->transform(whole_number(1, 4096));
  add_variant_flag(command, device.variants);
}

void add_condition_flags(CLI::App& command, ConditionSource& condition) {
  command.add_option("--condition", condition.path, help_of("condition"));
  command.add_option("--condition-layout", condition.layout, help_of("condition-layout"));
  command.add_option("--condition-range", condition.range, help_of("condition-range"));
}

void add_data_flags(CLI::App& command, DataSource& data) {
  command.add_option("--data", data.path, help_of("data"))->required();
  command.add_option("--size", data.size, help_of("size"));
  command.add_option("--data-layout", data.layout, help_of("data-layout"));
  command.add_option("--data-range", data.range, help_of("data-range"));
  command.add_option("--label-column", data.label_column, help_of("label-column"));
  add_condition_flags(command, data.condition);
  command.add_option_function<std::string>(
      "--condition-columns",
      [&data](const std::string& text) { data.columns = split_at_commas(text); },
      help_of("condition-columns"));
  command.add_option("--data-rules", data.rules, help_of("data-rules"))
      ->transform(whole_number(1, newest_data_rules))
      ->group("");
}

}  // namespace ddpm::app
