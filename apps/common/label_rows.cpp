#include "apps/common/label_rows.h"

namespace ddpm {

void settle_last_row(ModelSpec& spec, std::optional<bool> flag, size_t data_classes,
                     const Job& job) {
  if (!spec.is_last_row_guessed) {
    DDPM_REQUIRE(!flag || *flag == spec.is_last_row_a_class,
                 "--every-row-a-class does not suit this model: {}",
                 spec.takes_labels() ? "its ddpm.json says otherwise" : "it has no label table");
    return;
  }
  const size_t rows = spec.no_label() + 1;
  if (flag.value_or(data_classes == rows)) {
    spec.take_every_row_as_a_class();
    if (flag) return;
    job.notice(fmt::format(
        "the data has {} classes, so all of the model's label rows are taken for classes", rows));
  } else if (!flag && data_classes != rows - 1) {
    job.notice(
        fmt::format("the model does not say what its {} label rows are, so the last is taken for "
                    "\"no label\"; if "
                    "it is a class, pass --every-row-a-class",
                    rows));
  }
  spec.is_last_row_guessed = false;
}

}  // namespace ddpm
