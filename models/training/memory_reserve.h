#pragma once

namespace ddpm {

// While it lives, the first allocation that fails gets memory that was set aside. That carries a
// run to its save, through places where nothing may be thrown, such as OpenMP's loops. It does
// nothing in a program that has a new_handler already.
class MemoryReserve {
 public:
  MemoryReserve();
  ~MemoryReserve();
  MemoryReserve(const MemoryReserve&) = delete;
  MemoryReserve& operator=(const MemoryReserve&) = delete;

  // Sets memory aside again if it was spent. False if there is none left for that.
  bool renew() const;

 private:
  bool is_held_;
};

}  // namespace ddpm
