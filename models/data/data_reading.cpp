#include "models/data/data_reading.h"

#include <algorithm>
#include <atomic>

#include "engine/data/source.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

struct SeenEnough {};

// Ends the decoding as soon as it knows the type, or whether the first images are `expected`.
class PeekingSink : public ImageSink {
 public:
  explicit PeekingSink(const Dataset* expected) : expected_(expected) {}

  void start(ImageShape shape, DType type, int64_t /*count*/) override {
    found = {shape, type};
    if (!expected_) throw SeenEnough();
  }

  void put(int64_t index, std::span<const float> image) override {
    constexpr int kComparedImages = 64;
    if (index < expected_->count() && !std::ranges::equal(image, expected_->floats(index, 1)))
      differs = true;
    if (differs || ++compared_ >= kComparedImages) throw SeenEnough();
  }

  void peek(DataRequest request) {
    request.on_progress = nullptr;
    request.on_notice = nullptr;
    try {
      const Source source = find_source(request);
      source.decode(source, request, *this);
    } catch (const SeenEnough&) {  // NOLINT(bugprone-empty-catch): the answer is in the members
    } catch (const Error&) {
      found.reset();
    }
  }

  std::optional<std::pair<ImageShape, DType>> found;
  std::atomic<bool> differs = false;

 private:
  const Dataset* expected_;
  std::atomic<int> compared_ = 0;
};

std::optional<std::string> range_told_from_values(const Dataset& all) {
  std::vector<std::string> fitting;
  for (const char* range : {"0,1", "-1,1", "0,255"}) {
    DataRequest request = *all.request;
    request.range = range;
    PeekingSink sink(&all);
    sink.peek(request);
    if (sink.found && !sink.differs) fitting.emplace_back(range);
  }
  return fitting.size() == 1 ? std::optional(fitting[0]) : std::nullopt;
}

}  // namespace

std::optional<std::pair<ImageShape, DType>> peek_at_data(DataRequest request) {
  PeekingSink sink(nullptr);
  sink.peek(std::move(request));
  return sink.found;
}

std::string numbers_in(DataRequest request) {
  request.range = "auto";
  const auto found = peek_at_data(request);
  return name_of(found ? found->second : DType::f32);
}

DataReading reading_of(const Data& data) {
  return reading_of(data.train.request && data.all.request ? data.all : data.train);
}

DataReading reading_of(const Dataset& all) {
  if (!all.request) return {.numbers = name_of(all.type)};
  const DataRequest& request = *all.request;
  DataReading reading = {.rules = request.rules, .numbers = name_of(all.type)};
  if (request.layout != "auto") reading.layout = request.layout;
  if (!request.label_column.empty()) reading.label_column = request.label_column;
  if (request.range != "auto") {
    reading.range = request.range;
    reading.numbers = numbers_in(request);
  } else if (all.type == DType::f32) {
    reading.range = range_told_from_values(all);
  }
  return reading;
}

bool range_suits(const DataReading& model, const DataRequest& request) {
  if (!model.range || model.range == standard_range) return model.range.has_value();
  const std::string numbers = numbers_in(request);
  return model.numbers.empty() ? numbers != name_of(DType::u8) : numbers == model.numbers;
}

DataRequest condition_request(const ConditionSource& given, const DataReading& like) {
  DataRequest request = {.path = given.path.value(),
                         .channels = given.channels.value_or(0),
                         .layout = given.layout.value_or(like.layout.value_or("auto")),
                         .arrays = given.arrays,
                         .option_prefix = "condition_",
                         .is_flat = true};
  if (given.range || range_suits(like, request))
    request.range = given.range ? *given.range : *like.range;
  return request;
}

DataRequest request_like(DataRequest request, const DataReading& given, const DataReading& model) {
  request.rules = given.rules.value_or(request.rules);
  request.layout = given.layout.value_or(model.layout.value_or("auto"));
  request.label_column = given.label_column.value_or("");
  request.range = given.range.value_or("auto");
  if (!given.range && range_suits(model, request)) {
    request.range = *model.range;
    if (request.on_notice)
      request.on_notice(
          fmt::format("using the range of the model's data, {}", printable(request.range)));
  }
  return request;
}

Data load_with_label_column(const DataRequest& request, const DataReading& model) {
  if (!request.label_column.empty() || !model.label_column) return load_data(request);
  try {
    DataRequest labelled = request;
    labelled.label_column = *model.label_column;
    return load_data(labelled);
  } catch (const Error& error) {
    Data read = load_data(request);
    if (request.on_notice)
      request.on_notice(fmt::format("the model's label column, \"{}\", is not used: {}",
                                    excerpt(*model.label_column), error.what()));
    return read;
  }
}

}  // namespace ddpm
