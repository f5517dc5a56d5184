// ddpm._core: the program's commands, for the package in ddpm/. Options arrive as flags, and are
// read by the program's own parsers. Images cross as f32 [count, height, width, channels].
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <unistd.h>

#include <atomic>
#include <mutex>

#include "apps/console.h"
#include "apps/eval.h"
#include "apps/sample.h"
#include "apps/train.h"
#include "engine/autograd.h"
#include "engine/data/cache_folder.h"
#include "engine/io/images.h"
#include "engine/io/text.h"
#include "engine/storage.h"
#include "kernels/core/build_info.h"
#include "kernels/core/option_name.h"
#include "models/checkpoint/run_paths.h"
#include "models/training/stop_signals.h"

namespace ddpm::app {
namespace {

namespace nb = nanobind;

// As bytes, since a path need not be UTF-8.
using Words = std::vector<nb::bytes>;
using ImagesIn = nb::ndarray<const float, nb::ndim<4>, nb::c_contig, nb::device::cpu>;
// These go by the names that the words give in place of paths.
using NamedImages = std::map<std::string, ImagesIn>;
// NumPy's name of the type, the shape, and the bytes in C order.
using RawArray = std::tuple<std::string, std::vector<int64_t>,
                            nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;
using NamedArrays = std::map<std::string, RawArray>;
using ImagesOut = nb::ndarray<nb::numpy, float>;

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void parse(CLI::App& command, const Words& words) {
  std::vector<std::string> reversed;
  for (size_t i = words.size(); i-- > 0;) reversed.push_back(text_of(words[i]));
  refuse_empty_values(command);
  try {
    command.parse(reversed);
  } catch (const CLI::ParseError& error) {
    fail("{}", error.what());
  }
}

ImageShape shape_of(const ImagesIn& images) {
  DDPM_REQUIRE(images.size() > 0 && images.size() <= INT32_MAX,
               "the images hold {} values, and must hold from 1 to 2^31", images.size());
  return {static_cast<int>(images.shape(1)), static_cast<int>(images.shape(2)),
          static_cast<int>(images.shape(3))};
}

ImagesOut to_numpy(std::vector<float> values, ImageShape shape) {
  auto* held = new std::vector<float>(std::move(values));
  const nb::capsule owner(held,
                          [](void* own) noexcept { delete static_cast<std::vector<float>*>(own); });
  const size_t sides[] = {held->size() / shape.values(), static_cast<size_t>(shape.height),
                          static_cast<size_t>(shape.width), static_cast<size_t>(shape.channels)};
  return {held->data(), 4, sides, owner};
}

// The process that has used the engine, if any. OpenMP's threads and CUDA do not survive a fork.
std::atomic<pid_t> engine_process = 0;

// One call into the engine, without the GIL. What Python raises meanwhile, by Ctrl-C or in a
// callback, stops the work, and is raised again when that has ended.
class Call {
 public:
  explicit Call(bool quiet, bool starts_threads = true) {
    DDPM_REQUIRE(engine_process == 0 || engine_process == ::getpid(),
                 "this process is a fork of one in which ddpm had started threads or a GPU, and "
                 "would hang: start it with multiprocessing.get_context(\"spawn\")");
    if (starts_threads) engine_process = ::getpid();
    job_.notice = [this, quiet](const std::string& message) {
      if (!quiet) console_.say(message);
    };
    job_.progress = [this, quiet](const Progress& progress) {
      if (!quiet) console_.show(progress);
      if (!progress.is_in_a_run && is_stopped()) throw Stopped();
    };
  }

  void run(const std::function<void(const Job&)>& work) {
    std::exception_ptr failure;
    {
      const nb::gil_scoped_release release;
      const DeviceScope scope(current_device());  // or the thread would keep the job's device
      try {
        work(job_);
      } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch): `raised_` has the cause
      } catch (...) {
        failure = std::current_exception();
      }
      console_.end_bar();
    }
    // A save that failed matters more than the Ctrl-C that asked for it.
    if (failure || raised_) std::rethrow_exception(failure ? failure : raised_);
  }

  // True if Python has raised, now or before.
  bool in_python(const std::function<void()>& work) {
    const nb::gil_scoped_acquire acquire;
    try {
      if (!raised_) work();
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
    }
    return static_cast<bool>(raised_);
  }

  // Until the call ends, a signal that Python would not handle stops it too.
  void note_signals() { signals_.emplace(/*overrides_handlers=*/false); }
  int signal() const { return signals_ ? StopSignals::received() : 0; }

  bool is_stopped() {
    if (signal() != 0) return true;
    // Taking the GIL can take 5 ms, which is longer than a GPU's step.
    const auto now = std::chrono::steady_clock::now();
    if (now < next_look_) return static_cast<bool>(raised_);
    next_look_ = now + std::chrono::milliseconds(100);
    return in_python([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
  }

 private:
  struct Stopped {};

  Console console_;
  Job job_;
  std::exception_ptr raised_;
  std::optional<StopSignals> signals_;
  std::chrono::steady_clock::time_point next_look_;
};

// Also returns the signal that stopped it, or 0.
std::tuple<std::string, int> train_with(const Words& words, const nb::callable& callback,
                                        bool quiet) {
  CLI::App command;
  RunRequest flags;
  add_train_flags(command, flags);
  parse(command, words);
  Call call(quiet);
  call.note_signals();
  bool is_called_off = false;
  const TrainWatcher watcher = {[&](const TrainingSummary& now) {
                                  call.in_python([&] {
                                    is_called_off |=
                                        nb::cast<bool>(callback(to_text(summary_json(now))));
                                  });
                                },
                                [&] { return is_called_off || call.is_stopped(); }};
  Outcome outcome;
  call.run([&](const Job& job) { outcome = run_training(flags, job, watcher); });
  return {to_text(outcome.json), call.signal()};
}

std::optional<GivenArray> given_array(const NamedArrays& arrays, const std::string& name) {
  if (!arrays.contains(name)) return std::nullopt;
  const auto& [dtype, shape, bytes] = arrays.at(name);
  return GivenArray{dtype, shape, std::as_bytes(std::span(bytes.data(), bytes.size()))};
}

EvalFlags eval_flags_from(const Words& words, const NamedArrays& arrays) {
  CLI::App command;
  EvalFlags flags;
  add_eval_flags(command, flags);
  parse(command, words);
  if (const auto images = given_array(arrays, "data"))
    flags.data.arrays = {*images, given_array(arrays, "labels")};
  for (const auto& [name, array] : arrays) {
    constexpr std::string_view kColumn = "column ";
    if (name.starts_with(kColumn) && flags.data.arrays)
      flags.data.arrays->columns.emplace(name.substr(kColumn.size()), *given_array(arrays, name));
  }
  if (const auto images = given_array(arrays, "samples")) flags.samples.arrays = {*images};
  if (const auto images = given_array(arrays, "condition")) flags.data.condition.arrays = {*images};
  flags.data.use_cache = !flags.data.arrays;  // nor are its features kept
  return flags;
}

SampleFlags sample_flags_from(const Words& words, const NamedImages& arrays) {
  CLI::App command;
  SampleFlags flags;
  add_sample_flags(command, flags);
  parse(command, words);
  const auto fill = [&](ImageInput& input) {
    const auto found = arrays.find(input.path.filename());
    if (found == arrays.end()) return;
    const ImagesIn& images = found->second;
    input = {found->first,
             Images{shape_of(images), {images.data(), images.data() + images.size()}}};
  };
  SampleRequest& request = flags.request;
  for (auto* input : {&request.init_noise, &request.image, &request.mask}) {
    if (*input) fill(**input);
  }
  std::ranges::for_each(request.interpolate, fill);
  return flags;
}

std::string evaluate_with(const Words& words, const NamedArrays& arrays, bool quiet) {
  const EvalFlags flags = eval_flags_from(words, arrays);
  Outcome outcome;
  Call(quiet).run([&](const Job& job) { outcome = run_evaluation(flags, nullptr, job); });
  return to_text(outcome.json);
}

class LoadedModel {
 public:
  LoadedModel(const Words& words, bool quiet) {
    const SampleFlags flags = sample_flags_from(words, {});
    device_ = flags.device;
    Call(quiet, /*starts_threads=*/false).run([&](const Job& job) {
      const Model& model = opened_.emplace(flags.model, job).on(device_, job);
      const Device& device = *current_device();
      if (device.is_cuda() || device.precision != Precision::fp32) engine_process = ::getpid();
      const ImageShape shape = spec().network.image;
      const ImageShape picture = model.picture_shape();
      facts_ = to_text({{"picture_shape", {picture.channels, picture.height, picture.width}},
                        {"image_shape", {shape.channels, shape.height, shape.width}},
                        {"class_names", model.class_names()},
                        {"columns", units_json(spec().conditions.columns)},
                        {"units", units_json(spec().units)},
                        {"parameters", model.parameters().count()},
                        {"scheduler", scheduler_config_json(spec().scheduler)}});
    });
  }

  std::string facts() const { return facts_; }

  ImagesOut sample(const Words& words, const NamedImages& arrays, const NamedArrays& data,
                   bool quiet) {
    SampleFlags flags = sample_flags_from(words, arrays);
    if (const auto images = given_array(data, "condition"))
      flags.request.condition.arrays = {*images};
    std::vector<float> all;
    Json drawn;
    use(quiet, [&](const Job& job) {
      drawn = run_sampling(flags, *opened_, job, [&](std::span<const float> images) {
                all.insert(all.end(), images.begin(), images.end());
              }).json;
    });
    return to_numpy(std::move(all), {drawn["height"], drawn["width"], drawn["channels"]});
  }

  std::string evaluate(const Words& words, const NamedArrays& arrays, bool quiet) {
    const EvalFlags flags = eval_flags_from(words, arrays);
    Outcome outcome;
    use(quiet, [&](const Job& job) { outcome = run_evaluation(flags, &*opened_, job); });
    return to_text(outcome.json);
  }

  ImagesOut denoise(const ImagesIn& x, const std::vector<double>& t,
                    const std::vector<std::string>& labels) {
    ImageShape shape = shape_of(x);
    const auto count = static_cast<int64_t>(x.shape(0));
    const NetworkConfig& network = spec().network;
    DDPM_REQUIRE(shape.channels == network.image.channels,
                 "x has {} channels as [N, C, H, W], but the model takes {}", shape.channels,
                 network.image.channels);
    std::vector<float> output;
    use(true, [&](const Job& job) {
      const Model& model = opened_->on(device_, job);
      const NoGrad no_grad;
      const Tensor images = Tensor::empty({count, shape.height, shape.width, shape.channels});
      images.upload(x.data());
      output = model.denoiser()({images, timesteps(t), label_rows(labels, count)}).to_vector();
    });
    shape.channels = network.output_channels;
    return to_numpy(std::move(output), shape);
  }

  void save(const nb::bytes& folder) {
    const Path path = text_of(folder);
    use(true, [&](const Job& job) {
      const RunPaths run = std::filesystem::exists(path) ? run_around(path) : RunPaths{path};
      DDPM_REQUIRE(!run.holds_run(), "{} belongs to a training run: save to another folder",
                   shown(path));
      opened_->on(device_, job).save(path);
    });
  }

 private:
  const ModelSpec& spec() const { return opened_->folder.spec(); }

  void use(bool quiet, const std::function<void(const Job&)>& work) {
    Call(quiet).run([&](const Job& job) {
      const std::lock_guard lock(mutex_);  // only without the GIL, or two threads could deadlock
      work(job);
    });
  }

  Tensor timesteps(const std::vector<double>& t) const {
    const Schedule& schedule = spec().scheduler.diffusion.schedule;
    const int most = schedule.timesteps() - (schedule.is_flow() ? 0 : 1);
    for (const double one : t) {
      DDPM_REQUIRE(one >= 0 && one <= most && (schedule.is_flow() || one == std::floor(one)),
                   "t is {}, but must be a {}number from 0 to {}", one,
                   schedule.is_flow() ? "" : "whole ", most);
    }
    return schedule.is_flow()
               ? Tensor::from(std::vector<float>(t.begin(), t.end()), {std::ssize(t)})
               : Tensor::from_ints(std::vector<int32_t>(t.begin(), t.end()));
  }

  Tensor label_rows(const std::vector<std::string>& names, int64_t count) const {
    if (names.empty() && !spec().takes_labels()) return {};
    DDPM_REQUIRE(!names.empty() || spec().knows_no_label,
                 "this model has no trained row for \"no label\", so it needs a label");
    std::vector<int32_t> rows(count, spec().no_label());
    for (size_t i = 0; i < names.size(); ++i) rows.at(i) = spec().label_named(names[i]);
    return Tensor::from_ints(rows);
  }

  std::mutex mutex_;
  std::optional<OpenedModel> opened_;
  DeviceRequest device_;  // that it was loaded for
  std::string facts_;
};

// Each flag's name, whether it takes a value, and its help.
std::vector<std::tuple<std::string, bool, std::string>> flags_of(const std::string& name) {
  CLI::App command;
  command.set_help_flag();
  const Action owner = (name == "train"  ? define_train
                        : name == "eval" ? define_eval
                                         : define_sample)(command);
  std::vector<std::tuple<std::string, bool, std::string>> flags;
  for (const CLI::Option* option : command.get_options()) {
    flags.emplace_back(option->get_lnames().at(0), option->get_expected_min() > 0,
                       option->get_description());
  }
  return flags;
}

void write_images(const nb::bytes& path, const ImagesIn& images, int columns,
                  const std::string& notes) {
  const Path to = text_of(path);
  const ImageShape shape = shape_of(images);
  const Json json = parse_json(notes, "units");
  ConfigReader in(json, "units");
  const Units units = read_units(in, "units", "units");
  DDPM_REQUIRE(units.empty() || std::ssize(units) == shape.channels,
               "there are {} units for {} channels", units.size(), shape.channels);
  const nb::gil_scoped_release release;
  const auto writer = open_image_writer(to, shape, static_cast<int64_t>(images.shape(0)), columns,
                                        {.units = units});
  writer->append({images.data(), images.size()});
  writer->finish();
}

void translate(const std::exception_ptr& thrown, void* error_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::runtime_error& error) {  // the file system's and the flags' too
    if (dynamic_cast<const nb::builtin_exception*>(&error)) throw;
    PyErr_SetString(static_cast<PyObject*>(error_type), valid_utf8(error.what()).c_str());
  }
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  PyObject* error = PyErr_NewExceptionWithDoc(
      "ddpm.Error", "A refusal, with the program's message.", PyExc_RuntimeError, nullptr);
  set_option_spelling(flag_for);
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(translate, error);
  module.def("build_description", [] { return std::string(build_description()); });
  module.def("arrays_folder", [] {
    const std::string path = private_cache_folder("arrays");
    return nb::bytes(path.data(), path.size());
  });
  module.def("flags_of", flags_of).def("train", train_with).def("evaluate", evaluate_with);
  module.def("write_images", write_images);
  nb::class_<LoadedModel>(module, "Model")
      .def(nb::init<const Words&, bool>())
      .def("facts", &LoadedModel::facts)
      .def("sample", &LoadedModel::sample)
      .def("evaluate", &LoadedModel::evaluate)
      .def("denoise", &LoadedModel::denoise)
      .def("save", &LoadedModel::save);
}

}  // namespace ddpm::app
