// NumPy's .npy format: a Python literal that gives the type and shape, then the raw numbers.
#pragma once

#include <string>
#include <string_view>

#include "engine/io/array.h"

namespace ddpm {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

// `descr` is NumPy's, such as "<f4". Takes booleans, integers and floats, and refuses objects,
// strings and records. `name` stands for the array in messages.
NumberFormat npy_format(std::string_view descr, const std::string& name);

ArrayReader open_npy(std::unique_ptr<ByteStream> stream);

// All that comes before the numbers of a C-ordered array.
std::string npy_header(std::string_view descr, const std::vector<int64_t>& shape);

}  // namespace ddpm
