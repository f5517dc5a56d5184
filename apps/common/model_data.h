// Data as a model asks for it, with the flags laid over that.
#pragma once

#include "apps/common/data_flags.h"
#include "models/held_out.h"

namespace ddpm {

// `wanted` is as for `data_request`.
ReadData read_data(const DataFlags& flags, ImageShape wanted, TrainingRecord& record,
                   const Job& job);

}  // namespace ddpm
