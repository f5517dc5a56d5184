// ddpm eval
#include "apps/command.h"
#include "apps/jobs/evaluate.h"
#include "models/diffusion/names.h"

namespace ddpm::app {

Action define_eval(CLI::App& command) {
  const auto request = std::make_shared<EvalRequest>();
  EvalRequest& r = *request;
  command.add_option("--model", r.model, kModelHelp)->required();
  add_data_flags(command, r.data);
  command.get_option("--size")->description("Resize and crop images to N or HxW [the model's]");
  command.add_option("--metric", r.metric,
                     "loss (the noise's mean squared error) or bpd (the bound) [loss]");
  command.add_option(
      "--split", r.split,
      "all|train|test [test, if the data has one or the run was trained on it; else all]");
  command.add_option("--count", r.count, "Only so many images [all]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option("--pick", r.pick, kPickHelp);
  add_every_row_flag(command, r.every_row_a_class);
  command.add_option("--batch", r.batch, "Images at once [what fits, up to 250 on a GPU]")
      ->transform(whole_number(1, 1 << 20));
  command.add_option("--variance", r.variance, "For bpd: " + kVariances.list() + " [the model's]");
  command.add_option("--per-step", r.per_step, "Also write the metric at each t to this CSV file");
  add_device_flags(command, r.device, r.seed);
  command.footer("Example:\n  ddpm eval --model run --data photos --metric bpd --count 256");

  return [request](const Job& job) {
    const auto [metric, variance, count, score, split] = evaluate(*request, job);
    if (metric == Metric::loss) {
      job.notice(fmt::format(
          "the loss is the noise's error{}; --metric bpd compares across schedules", kLossCaveat));
      return Outcome{{{"loss", score.total}, {"count", count}, {"split", split}},
                     fmt::format("loss {:.5f} on {} images\n", score.total, count)};
    }
    return Outcome{{{"bpd", score.total},
                    {"prior", score.prior},
                    {"steps", score.steps},
                    {"decoder", score.decoder},
                    {"variance", kVariances.of(variance)},
                    {"count", count},
                    {"split", split}},
                   fmt::format("bpd {:.4f} (prior {:.3g}, steps {:.4f}, decoder {:.4f}) on {} "
                               "images, with the {} variance\n",
                               score.total, score.prior, score.steps, score.decoder, count,
                               kVariances.of(variance))};
  };
}

}  // namespace ddpm::app
