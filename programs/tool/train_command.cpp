// The command lines of `train` and `eval`.
#include <algorithm>
#include <memory>

#include "gradcut/detail/optimiser_settings.hpp"
#include "tool/model_options.hpp"
#include "tool/train.hpp"
#include "tool/usage.hpp"

namespace tool {
namespace {

namespace gc = gradcut;

/// What becomes the optimiser, the schedule and so on once all is parsed.
struct Choices {
  TrainRequest request;
  std::string optimiser = "adamw";
  std::map<std::string, double> settings;
  std::vector<std::string> groups;
  std::string schedule = "constant";
  gc::LoraOptions lora;
  std::optional<std::int64_t> lora_rank;
  std::optional<double> lora_alpha;
  std::string precision = "f32";
};

/// Hands out the numbers that were given, and refuses those that nothing has asked for.
class Settings {
 public:
  explicit Settings(std::map<std::string, double> given) : given_(std::move(given)) {}

  template <class Number>
  void take(const std::string& name, Number& setting) {
    if (const auto found = given_.extract(name)) setting = static_cast<Number>(found.mapped());
  }

  void refuse_the_rest(const Choices& choices) const {
    if (given_.empty()) return;
    throw CLI::ValidationError(given_.begin()->first, "it does not apply to --optimiser " +
                                                          choices.optimiser + " with --schedule " +
                                                          choices.schedule);
  }

 private:
  std::map<std::string, double> given_;
};

gc::Optimiser optimiser_of(const Choices& choices, Settings& settings) {
  gc::Optimiser optimiser = gc::detail::optimisers_by_name().at(choices.optimiser);
  gc::detail::for_each_setting(optimiser, [&](const std::string& name, auto& setting) {
    std::string flag = "--" + name;
    std::ranges::replace(flag, '_', '-');
    settings.take(flag, setting);
  });
  return optimiser;
}

decltype(gc::Schedule::decay) decay_of(const Choices& choices, Settings& settings) {
  auto decay = std::map<std::string, decltype(gc::Schedule::decay)>{{"constant", gc::NoDecay{}},
                                                                    {"linear", gc::LinearDecay{}},
                                                                    {"cosine", gc::CosineDecay{}},
                                                                    {"step", gc::StepDecay{}},
                                                                    {"plateau", gc::PlateauDecay{}}}
                   .at(choices.schedule);
  std::visit(
      [&](auto& kind) {
        if constexpr (requires { kind.end; }) settings.take("--decay-end", kind.end);
        if constexpr (requires { kind.factor; }) settings.take("--decay-factor", kind.factor);
        if constexpr (requires { kind.every; }) settings.take("--decay-every", kind.every);
        if constexpr (requires { kind.patience; }) settings.take("--decay-patience", kind.patience);
      },
      decay);
  return decay;
}

/// From PATTERN=FACTOR or PATTERN=FACTOR:DECAY.
gc::ParameterGroup group_of(const std::string& text) {
  const std::size_t sign = text.rfind('=');
  const std::size_t colon = text.find(':', sign);
  gc::ParameterGroup group{{text.substr(0, sign)}};
  if (sign == std::string::npos ||
      !CLI::detail::lexical_cast(text.substr(sign + 1, colon - sign - 1), group.rate_factor) ||
      (colon != std::string::npos &&
       !CLI::detail::lexical_cast(text.substr(colon + 1), group.weight_decay.emplace())))
    throw CLI::ValidationError("--group",
                               "expected PATTERN=FACTOR or PATTERN=FACTOR:DECAY, not " + text);
  return group;
}

TrainRequest settled(const Choices& choices) {
  TrainRequest request = choices.request;
  gc::TrainOptions& options = request.options;
  Settings settings(choices.settings);
  options.optimiser = optimiser_of(choices, settings);
  options.schedule.decay = decay_of(choices, settings);
  settings.refuse_the_rest(choices);
  for (const std::string& group : choices.groups) options.step.groups.push_back(group_of(group));
  options.options.seed = options.seed;
  options.maximise = options.monitor == "accuracy";
  if (choices.lora_rank) {
    request.lora = choices.lora;
    request.lora->rank = *choices.lora_rank;
    request.lora->alpha =
        choices.lora_alpha.value_or(2.0 * static_cast<double>(*choices.lora_rank));
  }
  if (choices.precision != "f32")
    request.precision = choices.precision == "f16" ? gc::f16 : gc::bf16;
  if (choices.precision == "f16") options.step.loss_scaling.emplace();
  request.drops_checkpoint = options.checkpoint.empty();
  if (request.drops_checkpoint) options.checkpoint = request.output + ".checkpoint";
  return request;
}

void add_shared(CLI::App& command, EvalRequest& request) {
  add_model(command, request.model);
  command
      .add_option("--data", request.data.files,
                  ".csv, .npz or .safetensors; or NAME=FILE for .npy and IDX. It may be repeated")
      ->required()
      ->allow_extra_args(false);
  command
      .add_option("--loss", request.objective.loss,
                  listed(loss_names()) + ", or an output of the model")
      ->required();
  command.add_option("--batch", request.options.batch, "The rows of one call, over all ranks")
      ->capture_default_str();
  add_device(command, request.options.options);

  command.option_defaults()->group("The data");
  gc::CsvOptions& csv = request.data.csv;
  add_list(command, "--target", request.data.target,
           "A tensor, or columns; by default labels, or the last column");
  add_list(command, "--features", request.data.features,
           "The columns of the input; by default the trained ones, or all others");
  command.add_option("--scale", request.objective.scale,
                     "Multiplies the inputs that are floats, as 0.00392 does pixels");
  command.add_option("--smoothing", request.objective.smoothing,
                     "Of the labels, for cross-entropy");
  command
      .add_option_function<std::string>(
          "--delimiter",
          [&csv](const std::string& name) { csv.delimiter = name == "tab" ? '\t' : name[0]; },
          "By default, found from the file")
      ->check(CLI::IsMember({",", ";", "|", "tab"}).description("one of , ; | tab"));
  command
      .add_option_function<std::string>(
          "--decimal", [&csv](const std::string& mark) { csv.decimal = mark[0]; }, "Likewise")
      ->check(CLI::IsMember({".", ","}).description(". or ,"));
  command.add_flag_function(
      "--header,!--no-header", [&csv](std::int64_t count) { csv.header = count > 0; }, "Likewise");
}

void add_optimiser(CLI::App& command, Choices& choices) {
  gc::TrainOptions& options = choices.request.options;
  const auto add_settings = [&](std::initializer_list<std::pair<std::string, std::string>> list) {
    for (const auto& entry : list) {
      command
          .add_option_function<double>(
              entry.first,
              [&choices, name = entry.first](double number) { choices.settings[name] = number; },
              entry.second)
          ->check(CLI::Range(0.0, 1e15).description(""));
    }
  };
  command.option_defaults()->group("The optimiser, whose defaults are PyTorch's");
  command.add_option("--optimiser", choices.optimiser)
      ->check(one_of({"sgd", "adam", "adamw", "rmsprop", "adagrad", "lbfgs"}))
      ->capture_default_str();
  add_settings({{"--rate", "The learning rate"},
                {"--weight-decay", ""},
                {"--momentum", "Of sgd and rmsprop"},
                {"--beta1", "Of adam and adamw"},
                {"--beta2", "Likewise"},
                {"--alpha", "Of rmsprop"},
                {"--epsilon", ""},
                {"--iterations", "Of lbfgs, in each step"},
                {"--history", "Of lbfgs"}});
  command.add_flag_callback("--nesterov", [&] { choices.settings["--nesterov"] = 1; }, "For sgd");
  command.add_flag_callback("--centred", [&] { choices.settings["--centred"] = 1; }, "For rmsprop");
  add_list(command, "--group", choices.groups,
           "PATTERN=FACTOR[:DECAY]: a share of the rate, and a weight decay");
  command.add_option("--clip-norm", options.step.clip_norm,
                     "The most for the norm of all gradients");
  command.add_option("--clip-value", options.step.clip_value, "The most for each element");
  command.add_option("--accumulate", options.accumulate, "The batches in one step");
  command.add_option("--average", options.step.average,
                     "Ends with a moving average of the weights, of this decay");
  command.add_flag("--skip-non-finite", options.step.skip_non_finite,
                   "Skips a step whose gradients are not finite");
  command.add_option("--precision", choices.precision, "Of the products; f16 scales the loss")
      ->check(one_of({"f32", "bf16", "f16"}));
  command.add_flag("--shard-optimiser", options.shard_optimiser,
                   "Under mpirun, each rank keeps a part of its state");

  command.option_defaults()->group("The schedule");
  command.add_option("--schedule", choices.schedule)
      ->check(one_of({"constant", "linear", "cosine", "step", "plateau"}))
      ->capture_default_str();
  command.add_option("--warm-up", options.schedule.warm_up, "The steps over which the rate rises");
  add_settings({{"--decay-end", "The share of the rate that linear and cosine end with"},
                {"--decay-factor", "Of step and plateau"},
                {"--decay-every", "The steps from one cut of step to the next"},
                {"--decay-patience", "The epochs that plateau waits"}});
}

void add_loop(CLI::App& command, Choices& choices) {
  TrainRequest& request = choices.request;
  gc::TrainOptions& options = request.options;
  command.option_defaults()->group("What is trained");
  command.add_option("--head", request.head, "Adds a linear layer with so many outputs")
      ->check(CLI::PositiveNumber);
  CLI::Option* lora = command.add_option(
      "--lora", choices.lora_rank, "Trains adapters of this rank, and merges them in the end");
  command.add_option("--lora-alpha", choices.lora_alpha, "By default, twice the rank")->needs(lora);
  add_list(command, "--lora-weights", choices.lora.weights,
           "Patterns; by default the matrices of all matmuls")
      ->needs(lora);

  command.option_defaults()->group("The loop");
  command.add_option("--epochs", options.epochs)->capture_default_str();
  command.add_option("--seed", options.seed, "Of shuffling, dropout, the split and new weights");
  command.add_flag("--shuffle,!--no-shuffle", options.shuffle, "It is on by default");
  command.add_flag("--prefetch,!--no-prefetch", options.prefetch, "Likewise");
  CLI::Option* files = command.add_option("--validation", request.validation_files, "As --data")
                           ->allow_extra_args(false);
  command
      .add_option("--validation-share", request.validation_share,
                  "Sets so much of the data apart, from 0 to 1")
      ->excludes(files);
  command.add_option("--monitor", options.monitor, "The metric for plateau and the next two")
      ->capture_default_str();
  command.add_option("--patience", options.patience,
                     "Stops after so many epochs that are no better");
  command.add_flag("--keep-best", options.keep_best, "Writes the weights of the best epoch");
  command.add_option("--log", request.log, "A CSV file of the metrics");
  command.add_option("--curve", request.curve, "An SVG file of the loss");
  command.add_option("--checkpoint", options.checkpoint,
                     "By default the output's name and .checkpoint, which is removed in the end");
  command.add_option("--checkpoint-every", options.checkpoint_every,
                     "Steps; it is also written after each epoch, and on Ctrl-C");
  command.add_flag("--resume", options.resume, "Goes on from the checkpoint, if it is there");
}

}  // namespace

void add_training_commands(CLI::App& app, int& status) {
  const auto choices = std::make_shared<Choices>();
  CLI::App* training = app.add_subcommand("train", "Train a model on a data file");
  training->add_option("--output", choices->request.output, "It ends in .onnx or .json")
      ->required();
  add_shared(*training, choices->request);
  add_loop(*training, *choices);
  add_optimiser(*training, *choices);
  training->footer(
      "Example: gradcut train model.onnx --data rows.csv --loss cross_entropy --epochs 5 --output "
      "tuned.onnx");
  training->callback([choices, &status] { status = train(settled(*choices)) ? 0 : 130; });

  const auto request = std::make_shared<EvalRequest>();
  CLI::App* evaluating =
      app.add_subcommand("eval", "Report a model's loss and metrics on a data file");
  evaluating->add_flag("--json", request->json, "Print one line of JSON");
  add_shared(*evaluating, *request);
  evaluating->footer("Example: gradcut eval tuned.onnx --data test.csv --loss cross_entropy");
  evaluating->callback([request] { eval(*request); });
}

}  // namespace tool
