#pragma once

#include <stdexcept>

namespace ddpm {

// What the library throws. The message names the cause and, where there is one, the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace ddpm
