#pragma once

#include <gmock/gmock.h>

#include <cmath>

#include "engine/data/dataset.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"
#include "tests/support/formats.h"

namespace ddpm::test {

// A folder for the files, and a cache of its own.
class DataTest : public testing::Test {
 protected:
  Data load(const std::string& name = "") {
    notices.clear();
    request.path = folder / name;
    request.on_notice = [this](const std::string& notice) { notices += notice + '\n'; };
    return load_data(request);
  }

  Data load(const std::string& name, const std::string& bytes) {
    write_file(folder / name, bytes);
    return load(name);
  }

  void put(const std::string& name, const std::string& bytes) const {
    write_file(folder / name, bytes);
  }

  // All the values, on a scale from 0 to `white`.
  static std::vector<int> levels(const Dataset& data, double white = 255) {
    std::vector<int> result;
    for (const float value : data.floats(0, data.count())) {
      result.push_back(static_cast<int>(std::lround((value + 1.0) / 2 * white)));
    }
    return result;
  }

  const TempFolder folder, cache;
  const ScopedVariable cache_variable{"DDPM_CACHE_DIR", cache.path().string()};
  DataRequest request = {.rules = newest_data_rules};
  std::string notices;
};

}  // namespace ddpm::test
