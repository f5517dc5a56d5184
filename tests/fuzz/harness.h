// What the fuzzers share. Any input may be refused with an Error; all else that goes wrong, from
// another exception to a broken promise about the result, is a finding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "engine/data/source.h"
#include "engine/io/text.h"
#include "kernels/core/error.h"

namespace ddpm::fuzz {

inline void check(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

inline std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// The parsers read files. scripts/fuzz points the cache folder at memory.
inline Path save_input(const Path& name, std::string_view bytes) {
  Path path = cache_folder() / "fuzz" / name;
  make_folder(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  check((file << bytes).flush().good(), "the input can be saved");
  return path;
}

template <class Parse>
void allow_refusal(Parse parse) {
  try {
    parse();
  } catch (const Error& error) {
    check(printable(error.what()) == error.what(), "a message is one printable line");
  }
}

struct CheckingSink : ImageSink {
  void start(ImageShape image_shape, DType /*type*/, int64_t count) override {
    check(count > 0 && image_shape.values() > 0, "accepted data is not empty");
    shape = image_shape;
    was_put.resize(count);
  }

  void put(int64_t index, std::span<const float> image) override {
    check(!was_put.at(index), "each image comes once");
    was_put[index] = true;
    check(std::ssize(image) == shape.values(), "each image has the announced shape");
    check(std::all_of(image.begin(), image.end(), [](float x) { return x >= -1 && x <= 1; }),
          "values lie in [-1, 1]");
  }

  ImageShape shape;
  std::vector<bool> was_put;
};

inline void check_catalogue(const Catalogue& catalogue, int64_t count) {
  const std::vector<int32_t>& labels = catalogue.labels;
  check(catalogue.test_count < count, "some images are for training");
  check(labels.empty() || std::ssize(labels) == count, "one label an image");
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    const int32_t least = i < count - catalogue.test_count ? 0 : -1;
    check(labels[i] >= least && labels[i] < std::ssize(catalogue.class_names),
          "each label has a name");
  }
}

// The bits of `options` choose the flags.
inline void decode_data(const Path& path, uint8_t options) {
  DataRequest request = {.rules = newest_data_rules};
  request.path = path;
  if ((options & 1) != 0) request.range = "-3,300";
  if ((options & 2) != 0) request.layout = (options & 4) != 0 ? "nchw" : "nhwc";
  if ((options & 8) != 0) request.channels = (options & 16) != 0 ? 3 : 1;
  if ((options & 32) != 0) request.height = 3, request.width = (options & 64) != 0 ? 7 : 2;
  if ((options & 6) == 4) request.rules = (options & 16) != 0 ? 1 : 2;
  allow_refusal([&] {
    const Source source = find_source(request);
    CheckingSink sink;
    const Catalogue catalogue = source.decode(source, request, sink);
    const int64_t count = std::ssize(sink.was_put);
    check(std::count(sink.was_put.begin(), sink.was_put.end(), true) == count, "all images come");
    check_catalogue(catalogue, count);
  });
}

// Takes from `input` what comes before the next "|||", so that one input can fill several files.
inline std::string_view next_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find("|||"));
  input.remove_prefix(std::min(part.size() + 3, input.size()));
  return part;
}

}  // namespace ddpm::fuzz
