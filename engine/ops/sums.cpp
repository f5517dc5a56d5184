#include "engine/ops/sums.h"

#include <algorithm>

#include "engine/ops/launches.h"
#include "engine/program/recording.h"
#include "kernels/nn/sum_rows.h"

namespace ddpm {
namespace {

struct TensorSum {
  Tensor x;
  int64_t columns;
  int parts;
  float scale;
  GradientTarget out, right_half = GradientTarget();

  kernels::RowSum bind(Operands& use) const {
    const auto target = [&](const GradientTarget& to) {
      const Output place = to.accumulate ? use.update(to.values) : use.write(to.values);
      return kernels::SumTarget{place.as<float>(), to.accumulate};
    };
    return {static_cast<int>(x.count() / columns),
            static_cast<int>(columns),
            parts,
            scale,
            use.read(x),
            target(out),
            target(right_half)};
  }

  // Gradients lie in the order of the forward pass, so a backward pass goes down the buckets.
  bool is_in_a_bucket() const { return TensorInternals::storage(out.values)->temporary_of == 0; }
  int64_t bucket() const {
    const size_t last =
        TensorInternals::offset(out.values) / sizeof(float) + out.values.count() - 1;
    return static_cast<int64_t>(last) / kBucketElements;
  }
};

Launch launch_of(const std::vector<TensorSum>& sums, StreamId stream) {
  const auto arguments = [sums](Operands& use) {
    kernels::SumRows table;
    for (const TensorSum& sum : sums) table.sums[table.count++] = sum.bind(use);
    return table;
  };
  return make_launch(kernels::sum_rows, arguments, stream);
}

struct DeferredSums final : DeferredLaunch {
  std::vector<TensorSum> sums;

  std::vector<AffineTerm> terms;
  std::vector<Touch> touches_of_terms;

  std::vector<Launch> release() const override {
    std::vector<Launch> launches = affine_launches(terms, StreamId::side);
    if (!sums.empty()) launches.insert(launches.begin(), launch_of(sums, StreamId::side));
    return launches;
  }

  bool has_room_for(const TensorSum& next) const {
    int64_t lowest = INT64_MAX;
    for (const TensorSum& sum : sums) {
      if (sum.is_in_a_bucket()) lowest = std::min(lowest, sum.bucket());
    }
    const bool starts_a_bucket =
        next.is_in_a_bucket() && lowest != INT64_MAX && next.bucket() < lowest;
    return sums.size() < kernels::SumRows::kMostSums && !starts_a_bucket;
  }
};

bool defers_sums() { return current_device()->tuning.for_gpu && active_recording() != 0; }

// Those that are deferred, if they can take these touches too. Otherwise new ones.
DeferredSums& deferred_sums(const std::vector<Touch>& touches,
                            const std::function<bool(const DeferredSums&)>& can_take) {
  const auto* deferred = dynamic_cast<DeferredSums*>(deferred_launch().get());
  if (deferred == nullptr || !can_take(*deferred)) {
    flush_deferred_launch();
    deferred_launch() = std::make_unique<DeferredSums>();
  }
  deferred_launch()->touches.insert(deferred_launch()->touches.end(), touches.begin(),
                                    touches.end());
  return dynamic_cast<DeferredSums&>(*deferred_launch());
}

void defer(const TensorSum& sum) {
  const std::vector<Touch> touches = touches_of(launch_of({sum}, StreamId::side));
  const auto can_take = [&](const DeferredSums& deferred) {
    return deferred.has_room_for(sum) && !conflict(deferred.touches, touches);
  };
  deferred_sums(touches, can_take).sums.push_back(sum);
}

}  // namespace

void launch_column_sums(const Tensor& x, int64_t columns, float scale, const GradientTarget& out,
                        const GradientTarget& right_half, StreamId stream) {
  // A sum that is deferred shares its launch, so it may be longer before it is worth cutting up.
  const bool is_deferred = stream == StreamId::side && defers_sums();
  const int64_t rows = x.count() / columns;
  if (rows > (is_deferred ? 2048 : 1024)) {
    const int parts = static_cast<int>(std::min<int64_t>(rows / 256, 256));
    const Tensor partial = Tensor::empty({parts, columns});
    submit(launch_of({{x, columns, parts, scale, GradientTarget{partial}}}, stream));
    return launch_column_sums(partial, columns, 1, out, right_half, stream);
  }
  const TensorSum sum = {x, columns, 1, scale, out, right_half};
  if (is_deferred) return defer(sum);
  submit(launch_of({sum}, stream));
}

void launch_after_sums(const std::vector<AffineTerm>& terms) {
  std::vector<Touch> touches;
  for (Launch& launch : affine_launches(terms, StreamId::side)) {
    std::ranges::copy(touches_of(launch), std::back_inserter(touches));
    if (!defers_sums()) submit(std::move(launch));
  }
  if (!defers_sums()) return;
  DeferredSums& batch = deferred_sums(touches, [&](const DeferredSums& deferred) {
    return !conflict(deferred.touches_of_terms, touches);
  });
  batch.terms.insert(batch.terms.end(), terms.begin(), terms.end());
  batch.touches_of_terms.insert(batch.touches_of_terms.end(), touches.begin(), touches.end());
}

void launch_part_sums(const Tensor& x, const Tensor& out) {
  if (out.dim(0) == 1) return launch_column_sums(x, out.dim(1), 1, {out}, {}, StreamId::main);
  submit(launch_of({{x, out.dim(1), static_cast<int>(out.dim(0)), 1, GradientTarget{out}}},
                   StreamId::main));
}

void launch_gradient_cast(const Tensor& gradient, const GradientTarget& out) {
  if (defers_sums()) return defer({gradient, gradient.count(), 1, 1, out});
  launch_combine(out.values, {.x = gradient, .y = out.accumulate ? out.values : Tensor{}},
                 StreamId::side);
}

void add_bias_gradient(const Tensor& bias, const Gradient& dy) {
  if (!bias.needs_grad()) return;
  launch_column_sums(dy.partial_sums ? dy.partial_sums : dy.values, bias.count(), 1,
                     gradient_target(bias), {}, StreamId::side);
}

}  // namespace ddpm
