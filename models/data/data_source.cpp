#include "models/data/data_source.h"

#include <algorithm>
#include <charconv>

#include "engine/io/text.h"
#include "engine/tensor.h"
#include "kernels/core/option_name.h"
#include "models/data/held_out.h"
#include "models/network/network_config.h"

namespace ddpm {
namespace {

// A condition is read as the model's own was, or else as the data is.
Data read_data_like(DataRequest request, const DataReading& given, const ConditionSource& source,
                    const TrainingRecord& model) {
  request = request_like(request, given, model.reading);
  DDPM_REQUIRE_OPTIONS(
      source.path || (!source.layout && !source.range && !source.channels),
      "`condition_layout`, `condition_range` and `condition_channels` need a `condition`");
  if (source.path) {
    DataReading like = {.layout = request.layout};
    if (request.range != "auto")
      like = {request.range, request.layout, {}, {}, numbers_in(request)};
    DataRequest condition = condition_request(source, model.condition_reading.value_or(like));
    condition.threads = request.threads;
    condition.on_progress = request.on_progress;
    condition.on_notice = request.on_notice;
    condition.on_repair = request.on_repair;
    condition.leave_out = request.leave_out;
    request.condition = std::make_shared<DataRequest>(condition);
  }
  return load_with_label_column(request, model.reading);
}

// Earlier rules and ranges are for the model's own data. Other data is read by today's.
std::optional<Data> read_own_data(TrainingRecord record, DataRequest request, DataReading given,
                                  const ConditionSource& condition, const Job& job) {
  if (!given.rules) given.rules = record.reading.rules;
  if (!given.range) given.range = record.reading.range;
  std::vector<std::string> notices;
  request.on_notice = [&](const std::string& notice) { notices.push_back(notice); };
  try {
    Data data = read_data_like(request, given, condition, record);
    if (!recognise_by_fingerprint(record, data, job) &&
        std::ranges::count(were_trained_on(record, data.all, job), true) == 0) {
      return std::nullopt;
    }
    std::ranges::for_each(notices, job.notice);
    return data;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Whether it is an array of floats [N, C, H, W], as sampling writes.
bool holds_raw_samples(const DataSource& source) {
  const std::string ending = lower_case(Path(source.path.value()).extension());
  if (!source.arrays && ending != ".npy" && ending != ".npz") return false;
  const auto as = [&](const char* layout) {
    return peek_at_data(
        {.path = *source.path, .layout = layout, .range = "0,255", .arrays = source.arrays});
  };
  const auto first = as("nchw");
  return first && first->second == DType::f32 && first != as("nhwc") &&
         (first->first.channels == 1 || first->first.channels == 3);
}

}  // namespace

ImageShape parse_size(const std::string& text) {
  const auto side = [&](std::string_view digits) {
    int value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    DDPM_REQUIRE_OPTIONS(
        error == std::errc() && end == digits.end() && value >= 1 && value <= kMostWidth,
        "`size` is \"{}\", but must be N or HxW, with sides from 1 to {}", text, kMostWidth);
    return value;
  };
  const size_t cross = text.find_first_of("xX");
  if (cross == std::string::npos) return {side(text), side(text)};
  return {side(text.substr(0, cross)), side(text.substr(cross + 1))};
}

DataRequest data_request(const DataSource& source, ImageShape wanted) {
  DDPM_REQUIRE_OPTIONS(source.path, "`data` is required");
  const ImageShape size = source.size ? parse_size(*source.size) : wanted;
  DataRequest request = {.path = *source.path,
                         .height = size.height,
                         .width = size.width,
                         .channels = source.channels.value_or(wanted.channels),
                         .layout = source.layout.value_or("auto"),
                         .range = source.range.value_or("auto"),
                         .label_column = source.label_column.value_or(""),
                         .leave_out = source.leave_out,
                         .use_cache = source.use_cache,
                         .arrays = source.arrays,
                         .option_prefix = source.option_prefix};
  for (const std::string& name : source.columns.value_or(request.columns)) {
    if (name != "none" || source.columns->size() > 1)
      request.columns.emplace_back(trimmed_cell(name));
  }
  if (source.rules) request.rules = *source.rules;
  return request;
}

Data read_data(const DataSource& source, const Job& job, ImageShape wanted,
               const TrainingRecord& model) {
  DataRequest request = data_request(source, wanted);
  request.threads = current_device()->threads;
  request.on_progress = job.counting("reading");
  request.on_notice = request.on_repair = job.notice;
  const DataReading given = {source.range, source.layout, source.label_column, source.rules};
  const bool had_other_rules =
      !given.rules && model.reading.rules.value_or(request.rules) != request.rules;
  if (had_other_rules || !model.fingerprint.empty()) {
    if (std::optional<Data> own = read_own_data(model, request, given, source.condition, job))
      return *own;
  }
  return read_data_like(request, given, source.condition, model);
}

Dataset read_conditions_to_sample(const ConditionSource& source, ImageShape shape,
                                  const DataReading& model, const Job& job) {
  DataRequest request = condition_request(source, model);
  request.height = shape.height;
  request.width = shape.width;
  request.channels = shape.channels;
  request.threads = current_device()->threads;
  request.on_progress = job.counting("reading");
  request.on_notice = job.notice;
  request.use_cache = false;
  // A few images cannot tell their range, so floats have the one that sampling writes.
  if (!source.range && request.range == "auto" &&
      holds_raw_samples({.path = source.path, .arrays = source.arrays})) {
    job.notice("the condition is floats [N, C, H, W], so it spans -1 to 1");
    request.range = "-1,1";
  }
  return load_data(request).all;
}

Dataset read_samples(DataSource source, const Job& job) {
  source.use_cache = false;
  source.option_prefix = "samples_";
  if (source.layout != "nhwc" && holds_raw_samples(source)) {
    source.layout = "nchw";
    if (!source.range) job.notice("the samples are floats [N, C, H, W], so they span -1 to 1");
    source.range = source.range.value_or("-1,1");
  }
  return read_data(source, job).all;
}

}  // namespace ddpm
