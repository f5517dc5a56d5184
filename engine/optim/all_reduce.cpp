#include "engine/optim/all_reduce.h"

#include <algorithm>

#include "engine/program.h"

namespace ddpm {

void all_reduce(ProcessGroup& group, const Tensor& flat, int64_t bucket_elements) {
  for (int64_t first = 0; first < flat.count(); first += bucket_elements) {
    const Tensor bucket = flat.view(first, {std::min(bucket_elements, flat.count() - first)});
    const auto bind = [&group, bucket](Operands& use) -> Launch::Work {
      return [&group, values = use.update(bucket).as<float>(), count = bucket.count()](Device&) {
        group.all_reduce(values, count);
      };
    };
    submit({LaunchInfo{.name = "all_reduce", .stream = StreamId::all_reduce}, bind,
            /*as_early_as_possible=*/true});
  }
}

}  // namespace ddpm
