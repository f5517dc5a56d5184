// What the last row of a model's label table is, where its folder does not say.
#pragma once

#include <optional>

#include "apps/common/job.h"
#include "models/model_spec.h"

namespace ddpm {

constexpr const char* kEveryRowHelp =
    "The model's last label row is a class, and not \"no label\" [as ddpm.json or the data says]";

// By --every-row-a-class, or else by the number of classes that the data has, if there is data.
// Where neither tells, the last row stays "no label", with a notice.
void settle_last_row(ModelSpec& spec, std::optional<bool> flag, size_t data_classes,
                     const Job& job);

}  // namespace ddpm
