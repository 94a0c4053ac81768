#include "c/settings.hpp"

#include "base/fail.hpp"
#include "gradcut/detail/optimiser_settings.hpp"
#include "io/json.hpp"

namespace gradcut::c {
namespace {

using io::Json;

void convert(const Json& json, const char* key, bool& setting) { setting = io::as_bool(json, key); }
void convert(const Json& json, const char* key, std::string& setting) {
  setting = io::as_string(json, key);
}
void convert(const Json& json, const char* key, Device& setting) {
  setting = Device(io::as_string(json, key));
}
void convert(const Json& json, const char* key, double& setting) {
  if (!json.is_number()) fail("{} must be a number", key);
  setting = json.get<double>();
}
template <std::integral T>
void convert(const Json& json, const char* key, T& setting) {
  const std::int64_t number = io::as_integer(json, key);
  if (number < 0 || !std::in_range<T>(number)) fail("{} cannot be {}", key, number);
  setting = static_cast<T>(number);
}
void convert(const Json& json, const char* key, std::vector<std::string>& setting) {
  for (const Json& item : io::as_array(json, key)) setting.push_back(io::as_string(item, key));
}
void convert(const Json& json, const char* key, std::map<std::string, std::int64_t>& setting) {
  for (const auto& [name, item] : io::as_object(json, key)) convert(item, key, setting[name]);
}
template <class T>
void convert(const Json& json, const char* key, std::optional<T>& setting) {
  convert(json, key, setting.emplace());
}

class Settings {
 public:
  /// Lets `take_all` take what it knows, and refuses the rest.
  template <class TakeAll>
  static void read(const char* text, const TakeAll& take_all) try {
    Settings settings(text);
    take_all(settings);
    io::allow_fields(settings.json_, settings.known_);
  } catch (const Error& error) {
    fail("the settings: {}", error.what());
  }

  template <class T>
  void take(const char* key, T& setting) {
    known_.emplace_back(key);
    if (const Json* found = io::optional_field(json_, key)) convert(*found, key, setting);
  }

 private:
  explicit Settings(const char* text)
      : json_(io::as_object(io::parse_json(text == nullptr || *text == '\0' ? "{}" : text),
                            "they")) {}

  Json json_;
  std::vector<std::string> known_;
};

void take_options(Settings& settings, Options& options) {
  settings.take("device", options.device);
  settings.take("threads", options.threads);
  settings.take("memory_budget", options.memory_budget);
  settings.take("seed", options.seed);
}

Optimiser take_optimiser(Settings& settings) {
  std::map<std::string, Optimiser> kinds = detail::optimisers_by_name();
  kinds.erase("lbfgs");  // it is no op of a step
  std::string name = "adamw";
  settings.take("optimiser", name);
  if (!kinds.contains(name))
    fail("there is no optimiser {} among {}", printable(name),
         join(kinds, ", ", [](const auto& entry) { return entry.first; }));
  Optimiser optimiser = kinds.at(name);
  detail::for_each_setting(optimiser,
                           [&](const char* key, auto& setting) { settings.take(key, setting); });
  return optimiser;
}

}  // namespace

onnx::ImportOptions import_settings(const char* text) {
  onnx::ImportOptions options;
  Settings::read(text, [&](Settings& settings) {
    settings.take("train", options.train);
    settings.take("freeze", options.freeze);
    settings.take("outputs", options.outputs);
    settings.take("dims", options.dims);
    settings.take("training", options.training);
    settings.take("tie", options.tie);
    settings.take("untie", options.untie);
    settings.take("recognise", options.recognise);
    settings.take("free_batch", options.free_batch);
  });
  return options;
}

Options function_settings(const char* text) {
  Options options;
  Settings::read(text, [&](Settings& settings) { take_options(settings, options); });
  return options;
}

TrainingSettings training_settings(const char* text, bool has_loss) {
  TrainingSettings all;
  Settings::read(text, [&](Settings& settings) {
    all.optimiser = take_optimiser(settings);
    settings.take("clip_norm", all.step.clip_norm);
    settings.take("clip_value", all.step.clip_value);
    if (!has_loss) return;
    take_options(settings, all.options);
    settings.take("loss", all.loss);
  });
  return all;
}

}  // namespace gradcut::c
