// Measuring the units of data, and showing data that has some.
#pragma once

#include "engine/data/dataset.h"

namespace ddpm {

Units channel_statistics(const Dataset& images);
// They keep the names of the data's columns.
Units column_statistics(const Dataset& images);

// All of them, as pictures.
Images for_display(const Dataset& images);

}  // namespace ddpm
