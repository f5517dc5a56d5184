// Reading and writing model folders, and the presets.
#include "models/pipeline_folder.h"

#include <algorithm>
#include <functional>
#include <map>

#include "engine/program/planning_device.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "models/model.h"
#include "models/model_source.h"
#include "models/unet/config_json.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;

std::vector<float> weights_in(const Path& folder) {
  return Model::load(folder).parameters().values().to_vector();
}

// A copy of a flat folder that diffusers wrote, to be changed.
class ModelFolder : public ::testing::Test {
 protected:
  using NamedTensors = std::vector<NamedFloats>;

  ModelFolder() { fs::copy(original, folder.path()); }

  void change_weights(const std::function<void(NamedTensors&)>& change) const {
    const SafetensorsFile file(original / weights.filename());
    NamedTensors tensors;
    for (const auto& [name, shape] : file.shapes())
      tensors.push_back({name, shape, file.floats(name)});
    change(tensors);
    write_safetensors(weights, tensors, {});
  }
  static auto named(NamedTensors& tensors, const std::string& name) {
    return std::ranges::find(tensors, name, &NamedFloats::name);
  }
  void change_config(const std::string& key, const Json& value,
                     const char* file = "config.json") const {
    Json config = read_json(original / file);
    config[key] = value;
    write_file(folder / file, config.dump());
  }
  void load() const { Model::load(folder.path()); }

  const Path original = golden_path("training");
  const TempFolder folder;
  const Path weights = folder / "diffusion_pytorch_model.safetensors";
};

TEST_F(ModelFolder, SavingKeepsEveryConfigAndWeight) {
  for (const auto& entry : fs::directory_iterator(golden_path("configs"))) {
    SCOPED_TRACE(entry.path());
    const Model model =
        Model::load(entry.path(), [](const std::string& notice) { FAIL() << notice; });
    const Path saved = folder / entry.path().filename();
    model.save(saved);
    EXPECT_EQ(weights_in(saved), model.parameters().values().to_vector());
    EXPECT_EQ(model_spec_json(Model::load(saved).spec()), model_spec_json(model.spec()));

    // What is written is what diffusers wrote, but for another name of SiLU.
    const Json theirs = read_json(entry.path() / "config.json"),
               ours = read_json(saved / "unet/config.json");
    for (const auto& item : ours.items()) {
      if (item.key() == "act_fn" || item.key() == "_diffusers_version") continue;
      EXPECT_EQ(item.value(), theirs.at(item.key())) << item.key();
    }
  }
}

TEST_F(ModelFolder, SavedTensorsHaveDiffusersNamesAndLayout) {
  Model::load(original).save(folder / "saved");
  const SafetensorsFile ours(folder / "saved/unet" / weights.filename()), theirs(weights);
  ASSERT_EQ(ours.shapes(), theirs.shapes());
  for (const auto& entry : ours.shapes()) {
    EXPECT_EQ(ours.floats(entry.first), theirs.floats(entry.first)) << entry.first;
  }
}

TEST_F(ModelFolder, ARunsFolderStandsForItsModel) {
  ModelSpec spec = Model::load(original).spec();
  spec.class_names = {"cat", "dog", "été", "7"};
  const Model model(spec);
  model.parameters().initialize(3);
  model.save(folder / "run/model");
  EXPECT_EQ(weights_in(folder / "run"), model.parameters().values().to_vector());
  EXPECT_EQ(Model::load(folder / "run").class_names(), spec.class_names);
}

TEST_F(ModelFolder, OldAttentionNamesAreRead) {
  int renamed = 0;
  change_weights([&](NamedTensors& tensors) {
    const std::map<std::string, std::string> old_names = {
        {"to_q", "query"}, {"to_k", "key"}, {"to_v", "value"}, {"to_out.0", "proj_attn"}};
    for (NamedFloats& tensor : tensors) {
      for (const auto& [now, before] : old_names) {
        const size_t at = tensor.name.find(now);
        if (at == std::string::npos) continue;
        tensor.name.replace(at, now.size(), before);
        ++renamed;
      }
    }
  });
  EXPECT_EQ(renamed, 16);
  EXPECT_EQ(weights_in(folder.path()), weights_in(original));
}

TEST_F(ModelFolder, FullPrecisionIsPreferredToAVariant) {
  fs::copy(weights, folder / "diffusion_pytorch_model.fp16.safetensors");
  change_weights([](NamedTensors& tensors) { tensors[0].values[0] = 123; });
  EXPECT_EQ(std::ranges::max(weights_in(folder.path())), 123);
}

TEST_F(ModelFolder, RawWeightsAreTheVariantWithoutEma) {
  EXPECT_REFUSED(Model::load(folder.path(), {}, Weights::raw), "one set of weights");
  fs::copy(weights, folder / "diffusion_pytorch_model.non_ema.safetensors");
  change_weights([](NamedTensors& tensors) { tensors[0].values[0] += 1; });
  EXPECT_EQ(Model::load(folder.path(), {}, Weights::raw).parameters().values().to_vector(),
            weights_in(original));
  EXPECT_NE(weights_in(folder.path()), weights_in(original));
}

TEST_F(ModelFolder, TheLastSaveCountsWhetherItWasShardedOrNot) {
  const Path sharded = golden_path("configs/02"), saved = folder / "saved", unet = saved / "unet";
  const Path index = "diffusion_pytorch_model.safetensors.index.json";
  const Model other = Model::load(sharded);
  other.parameters().initialize(1);
  const auto save_shards = [&](fs::copy_options what_of_the_config) {
    fs::copy(sharded, unet, fs::copy_options::recursive | what_of_the_config);
  };
  other.save(saved);
  const std::vector<float> plain = weights_in(saved);
  save_shards(fs::copy_options::skip_existing);  // as an earlier release's save left them
  EXPECT_EQ(weights_in(saved), plain);
  save_shards(fs::copy_options::overwrite_existing);
  EXPECT_EQ(weights_in(saved), weights_in(sharded));
  other.save(saved);
  EXPECT_EQ(weights_in(saved), plain);
  EXPECT_FALSE(fs::exists(unet / index));
  EXPECT_FALSE(fs::exists(unet / "diffusion_pytorch_model-00001-of-00004.safetensors"));
  for (const Path& file : {index, Path("config.json")})  // as diffusers saves one file over shards
    fs::copy(sharded / file, unet, fs::copy_options::overwrite_existing);
  EXPECT_EQ(weights_in(saved), plain);
}

TEST_F(ModelFolder, WeightsThatWereTrainedFurtherHaveAnIncompleteRecord) {
  ModelSpec spec = Model::load(original).spec();
  spec.training = {.images = {TrainedImages{{8, 8, 1}, "auto", {7, 1ULL << 47}}},
                   .is_complete = true};
  Model(spec).save(folder / "first");
  const Model model = Model::load(folder / "first");
  const auto saved_record = [&] {
    model.save(folder / "second");
    return Model::load(folder / "second").spec().training.value();
  };
  EXPECT_TRUE(saved_record().is_complete);
  model.parameters().initialize(1);
  EXPECT_FALSE(saved_record().is_complete);
  EXPECT_EQ(saved_record().images.at(0).digests, spec.training->images[0].digests);
}

TEST(LabelRows, GoByNameInEitherUnicodeFormOrElseByValue) {
  ModelSpec spec;
  spec.network.label_rows = 4;
  EXPECT_EQ(spec.rows_of_classes({"1", "10", "2"}), (std::vector{0, 2, 1}));
  EXPECT_EQ(spec.rows_of_classes({"2", "x"}), (std::vector{2, kUnknownClass}));
  spec.class_names = {"1", "2", "10"};  // as an earlier release read 01 and 02
  EXPECT_EQ(spec.rows_of_classes({"02", "10"}), (std::vector{1, 2}));
  spec.training.emplace().reading.rules = 3;
  EXPECT_EQ(spec.rows_of_classes({"02", "10"}), (std::vector{kUnknownClass, 2}));
  spec.class_names = {"01", "02", "cafe\u0301"};
  EXPECT_EQ(spec.rows_of_classes({"caf\u00e9", "1", "01"}), (std::vector{2, kUnknownClass, 0}));
  EXPECT_EQ(spec.label_named("caf\u00e9"), 2);
  EXPECT_EQ(spec.label_named("01"), 0);
  EXPECT_REFUSED(spec.label_named("1"), "or the class \"01\"");
}

TEST(SchedulerJson, NamesDdimOnlyWhereDiffusersCanRunIt) {
  const auto name = [](const Diffusion& diffusion) {
    return scheduler_config_json({diffusion, {.kind = SamplerKind::ddim}}).at("_class_name");
  };
  EXPECT_EQ(name({}), "DDIMScheduler");
  EXPECT_EQ(name({Schedule({.kind = BetaSchedule::sigmoid})}), "DDPMScheduler");
  EXPECT_EQ(name({.variance = Variance::learned}), "DDPMScheduler");
}

TEST_F(ModelFolder, ABadTensorIsNamed) {
  change_weights([](NamedTensors& t) { t.erase(named(t, "conv_out.bias")); });
  EXPECT_REFUSED(load(), "lacks the tensor conv_out.bias");
  change_weights([](NamedTensors& t) { t.push_back({"extra.weight", {1}, {0}}); });
  EXPECT_REFUSED(load(), "holds the tensor extra.weight");
  change_weights([](NamedTensors& t) { named(t, "conv_in.weight")->shape = {8, 3, 3, 1}; });
  EXPECT_REFUSED(load(), "conv_in.weight is [8, 3, 3, 1], but the network needs [8, 1, 3, 3]");
  change_weights([](NamedTensors& t) {
    t.push_back({"mid_block.attentions.0.key.bias", {16}, std::vector<float>(16)});
  });
  EXPECT_REFUSED(load(), "mid_block.attentions.0.to_k.bias is there twice");
  for (const float bad : {NAN, -INFINITY}) {
    change_weights([&](NamedTensors& t) { named(t, "conv_in.bias")->values.back() = bad; });
    EXPECT_REFUSED(load(), weights.string() + ": the tensor conv_in.bias holds NaN or infinite");
  }
}

TEST_F(ModelFolder, AMissingFileIsNamed) {
  fs::rename(weights, folder / "diffusion_pytorch_model.bin");
  EXPECT_REFUSED(load(), "diffusion_pytorch_model.bin is a PyTorch pickle");
  EXPECT_REFUSED(load(), "save_pretrained");
  fs::remove(folder / "diffusion_pytorch_model.bin");
  EXPECT_REFUSED(load(), "contains no diffusion_pytorch_model.safetensors");
  const Path index = weights.string() + ".index.json";
  write_file(index, R"({"weight_map": {"conv_in.bias": "lost.safetensors"}})");
  EXPECT_REFUSED(load(), "lost.safetensors");
  write_file(index, R"({"weight_map": {"conv_in.bias": "inner/lost.safetensors"}})");
  EXPECT_REFUSED(load(), "a file in the same folder");
  fs::remove(folder / "scheduler_config.json");
  EXPECT_REFUSED(load(), "contains no scheduler_config.json");
  fs::remove(folder / "config.json");
  EXPECT_REFUSED(load(), "there is no config.json");
  EXPECT_REFUSED(Model::load(folder / "nowhere"), "it does not exist");
  EXPECT_REFUSED(Model::load(index), "it is a file");
}

TEST_F(ModelFolder, UnsupportedAndImpossibleValuesAreRefusedByKey) {
  for (const Json& pair : Json::parse(R"([
         ["_class_name", "UNet2DConditionModel"], ["act_fn", "mish"],
         ["time_embedding_type", "fourier"], ["time_embedding_type", "learned"],
         ["class_embed_type", "timestep"], ["class_embed_type", "identity"],
         ["down_block_types", ["SkipDownBlock2D", "DownBlock2D"]],
         ["up_block_types", ["UpBlock2D", "ResnetUpsampleBlock2D"]], ["up_block_types", ["UpBlock2D"]],
         ["mid_block_type", "UNetMidBlock2DCrossAttn"], ["resnet_time_scale_shift", "spatial"],
         ["block_out_channels", []], ["block_out_channels", [8, 1e12]], ["layers_per_block", 0],
         ["norm_num_groups", 3], ["attn_norm_num_groups", 3], ["attention_head_dim", 17],
         ["out_channels", 3], ["freq_shift", 4], ["sample_size", [1, 2, 3]], ["dropout", 1],
         ["norm_eps", 0], ["flip_sin_to_cos", "yes"], ["num_class_embeds", -1]])")) {
    change_config(pair[0], pair[1]);
    EXPECT_REFUSED(load(), "config.json: ");
    EXPECT_REFUSED(load(), pair[0].get<std::string>());
  }
}

TEST_F(ModelFolder, SoAreThoseOfTheScheduler) {
  for (const Json& pair : Json::parse(R"([
         ["_class_name", "LCMScheduler"], ["timestep_spacing", "karras"], ["steps_offset", "1"],
         ["set_alpha_to_one", 1], ["clip_sample", "yes"], ["clip_sample_range", 0],
         ["dynamic_thresholding_ratio", 2], ["sample_max_value", 0.5], ["num_train_timesteps", 1],
         ["beta_schedule", "laplace"], ["beta_end", 2], ["trained_betas", [0.1, 0.2, 7]],
         ["trained_betas", [0.1, 0.2]], ["prediction_type", "flow"], ["variance_type", "none"]])")) {
    change_config(pair[0], pair[1], "scheduler_config.json");
    EXPECT_REFUSED(load(), "scheduler_config.json: ");
    EXPECT_REFUSED(load(), pair[0].get<std::string>());
  }
}

TEST_F(ModelFolder, AnUnknownKeyDrawsANotice) {
  change_config("norm_epsilon", 0.1);
  std::vector<std::string> notices;
  Model::load(folder.path(), [&](const std::string& notice) { notices.push_back(notice); });
  ASSERT_EQ(notices.size(), 1U);
  EXPECT_NE(notices[0].find("\"norm_epsilon\" is unknown"), std::string::npos);
}

TEST(UNetConfigJson, AbsentKeysTakeDiffusersDefaults) {
  const Json ours = unet_config_json(read_unet_config(Json::object(), "empty", {}));
  const Json theirs = read_json(golden_path("default-unet-config.json"));
  for (const auto& item : ours.items())
    EXPECT_EQ(item.value(), theirs.at(item.key())) << item.key();
}

TEST(UNetPresets, HaveThePublishedSizes) {
  const DeviceScope scope(std::make_shared<PlanningDevice>());
  const auto count = [](const char* name) {
    return Model(find_model(name, Job()).spec).parameters().count();
  };
  EXPECT_EQ(count("tiny"), 1'062'497);
  EXPECT_EQ(count("small"), 6'469'889);
  EXPECT_EQ(count("cifar10"), 35'746'307);
  EXPECT_EQ(count("celebahq256"), 113'673'219);
  EXPECT_REFUSED(Model::from_preset("huge", {32, 32, 3}), "use tiny|small|cifar10|celebahq256");
  EXPECT_REFUSED(Model::from_preset("cifar10", {28, 28, 1}), "`size = 32`");
}

void expect_uniform_within(const NamedFloats& tensor, double limit) {
  double squares = 0, largest = 0;
  for (const double value : tensor.values) {
    squares += value * value;
    largest = std::max(largest, std::abs(value));
  }
  const double count = tensor.values.size();
  EXPECT_LE(largest, limit * (1 + 1e-6)) << tensor.name;
  // The square of a uniform value has mean limit²/3 and standard deviation 0.3·limit².
  EXPECT_NEAR(squares / count, limit * limit / 3, 4.5 * 0.3 * limit * limit / std::sqrt(count))
      << tensor.name;
}

// Calls `expect(weight, bias, fan_in, fan_out)` for each layer that is not a norm.
template <class Expect>
void each_initialised_layer(const char* preset, Expect expect) {
  ModelSpec spec = find_model(preset, Job()).spec;
  Json settings = Json::parse(spec.network.settings);
  for (Json& width : settings["block_out_channels"]) width = width.get<int>() / 4;
  settings["norm_num_groups"] = 8;
  spec.network.settings = settings.dump();
  const Model model(spec);
  model.parameters().initialize(1);
  const auto tensors =
      to_named(model.parameters().entries(), model.parameters().values().to_vector());
  for (const NamedFloats& weight : tensors) {
    if (!weight.name.ends_with(".weight")) continue;
    const std::string layer = weight.name.substr(0, weight.name.rfind('.'));
    const NamedFloats& bias = *std::ranges::find(tensors, layer + ".bias", &NamedFloats::name);
    const int64_t count = std::ssize(weight.values);
    if (weight.shape.size() > 1) {
      const int64_t fan_in = count / weight.shape[0], fan_out = count / weight.shape[1];
      expect(weight, bias, fan_in, fan_out);
    } else {
      EXPECT_EQ(weight.values, std::vector<float>(count, 1)) << layer;
      EXPECT_EQ(bias.values, std::vector<float>(count, 0)) << layer;
    }
  }
}

TEST(UNetPresets, HosNetworksStartAsHisDo) {
  each_initialised_layer(
      "cifar10", [](const NamedFloats& weight, const NamedFloats& bias, double in, double out) {
        const bool ends_a_branch = weight.name.ends_with("conv2.weight") ||
                                   weight.name.ends_with("to_out.0.weight") ||
                                   weight.name == "conv_out.weight";
        expect_uniform_within(weight, std::sqrt(6 * (ends_a_branch ? 1e-10 : 1) / (in + out)));
        expect_uniform_within(bias, 0);
      });
}

TEST(UNetPresets, TheOthersStartAsPyTorchsDo) {
  each_initialised_layer("small",
                         [](const NamedFloats& weight, const NamedFloats& bias, double in, double) {
                           expect_uniform_within(weight, 1 / std::sqrt(in));
                           expect_uniform_within(bias, 1 / std::sqrt(in));
                         });
}

}  // namespace
}  // namespace ddpm::test
