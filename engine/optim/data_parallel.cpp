#include "engine/optim/data_parallel.h"

#include <algorithm>

#include "engine/program.h"

namespace ddpm {

void sum_over_ranks(ProcessGroup& group, const Tensor& flat, int64_t bucket_elements) {
  for (int64_t first = 0; first < flat.count(); first += bucket_elements) {
    const Tensor bucket = flat.view(first, {std::min(bucket_elements, flat.count() - first)});
    const auto bind = [&group, bucket](Operands& use) -> Launch::Work {
      return [&group, values = use.update(bucket).as<float>(), count = bucket.count()](Device&) {
        group.sum(values, count);
      };
    };
    submit({LaunchInfo{.name = "sum_over_ranks", .lane = Lane::exchange}, bind,
            /*as_early_as_possible=*/true});
  }
}

}  // namespace ddpm
