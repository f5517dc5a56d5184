#include "engine/program/combine.h"

#include "engine/program.h"
#include "kernels/nn/elementwise.h"

namespace ddpm {

void launch_combine(const Tensor& out, const Combination& terms, StreamId stream) {
  const auto arguments = [=](Operands& use) {
    return kernels::Combine{
        out.count(), use.write(out), use.read(terms.x), use.read(terms.y), terms.a,
        terms.b,     terms.c};
  };
  launch(kernels::combine, arguments, stream);
}

}  // namespace ddpm
