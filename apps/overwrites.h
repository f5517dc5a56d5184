// Refusing, before any work, an output that would replace an input or another output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/data/data_source.h"
#include "models/pipeline_folder.h"

namespace ddpm {

class Outputs {
 public:
  // Each may be absent. It is refused if it is one that came before.
  void add(const char* flag, const std::optional<std::string>& path);

  // These refuse an input that is one of the outputs, by any name or link.
  void spare(const char* flag, const Path& input) const;
  void spare_data(const DataSource& data) const;
  void spare_condition(const ConditionSource& condition) const;
  void spare_model(PipelineFolder& model) const;

 private:
  void spare_images(const char* flag, const DataRequest& request) const;

  struct Output {
    const char* flag;
    Path path;
  };
  std::vector<Output> outputs_;
};

}  // namespace ddpm
