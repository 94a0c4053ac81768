#include "tool/train.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "tool/text.hpp"

namespace tool {
namespace {

namespace gc = gradcut;
using Event = gc::Progress::Event;

std::atomic<bool> is_interrupted = false;

/// A second signal ends the process at once.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { is_interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) sigaction(number, &action, nullptr);
  // A limit on the size of files is then an error like a full disk.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
}

std::vector<std::string> input_names(const gc::Program& model) {
  std::vector<std::string> names;
  for (const gc::Value& input : model.inputs()) names.push_back(input.name());
  return names;
}

/// So that hours of training are not lost to a mistyped folder.
void check_outputs(const TrainRequest& request) {
  if (!is_onnx_path(request.output) && !request.output.ends_with(".json"))
    throw gc::Error(fmt::format("the output {} must end in .onnx or .json", request.output));
  for (const std::string& path :
       {request.output, request.log, request.curve, request.options.checkpoint}) {
    if (path.empty()) continue;
    if (std::filesystem::is_directory(path) ||
        access(std::filesystem::absolute(path).parent_path().c_str(), W_OK) != 0)
      throw gc::Error(fmt::format(
          "cannot write {}: it is a folder, or its folder is missing or read-only", path));
    std::error_code ignored;
    const auto is_it = [&](const std::string& other) {
      return std::filesystem::equivalent(path, other, ignored);
    };
    if (std::ranges::any_of(request.data.files, is_it) ||
        std::ranges::any_of(request.validation_files, is_it))
      throw gc::Error(fmt::format("{} is the data, and would be written over", path));
    if (path != request.output) refuse_to_replace(request.model.path, path);
  }
}

void print_plan(const gc::Progress& progress, const gc::Program& program, const MappedData& data,
                const std::map<std::string, gc::Type>& fitted, const gc::TrainOptions& options) {
  std::int64_t trained = 0;
  std::int64_t all = 0;
  for (const std::string& name : progress.trained) trained += program.state(name).count();
  for (const gc::Value& parameter : program.parameters())
    all += program.state(parameter.name()).count();
  say(stdout,
      fmt::format("trains  {} of {} numbers, in {}\n", trained, all, listed(progress.trained)));
  for (const auto& [name, tensor] : data.tensors) {
    const std::string use = name == target_name ? "the target"
                                                : fmt::format("the input {}, as {}", name,
                                                              to_string(fitted.at(name).dtype));
    say(stdout, fmt::format("data    {}: {}{} is {}\n", data.sources.at(name),
                            to_string(tensor.dtype()), to_string(tensor.sizes()), use));
  }
  if (!data.layout.classes.empty())
    say(stdout, fmt::format("classes {}, from 0 on\n", listed(data.layout.classes)));
  say(stdout,
      fmt::format(
          "steps   {} in {} epochs, of {} rows each{}{}\n", progress.steps, progress.epochs,
          options.batch * options.accumulate,
          options.cluster == nullptr ? "" : fmt::format(" over {} ranks", options.cluster->size()),
          options.validation == nullptr
              ? ""
              : fmt::format("; {} rows validate", options.validation->size())));
  say(stdout, fmt::format("memory  {:.1f} MB of weights and optimiser, and {:.1f} MB to work in\n",
                          static_cast<double>(progress.state_bytes) / 1e6,
                          static_cast<double>(progress.working_bytes) / 1e6));
  if (progress.step > 0) say(stdout, fmt::format("resumes after step {}\n", progress.step));
  static_cast<void>(std::fflush(stdout));
}

void write_model(const TrainRequest& request, const ModelFile& file, const gc::Program& model,
                 const TableLayout& layout) {
  if (!is_onnx_path(request.output)) {
    gc::save(model, request.output);
    if (!layout.features.empty())
      say(stderr, "note: only an ONNX file keeps the names of the columns and the classes\n");
    return;
  }
  const std::optional<gc::onnx::Model>& original = file.onnx();
  const bool keeps_graph = original && !request.head;
  gc::onnx::Model written = keeps_graph ? *original : gc::onnx::export_program(model);
  if (keeps_graph) gc::onnx::store_weights(model, written);
  store_layout(layout, written);
  gc::onnx::write_model(written, request.output);
}

/// The validation's rows, read as the training's were.
gc::Data validation_of(const TrainRequest& request, const MappedData& data,
                       const gc::Program& model) {
  DataRequest same = request.data;
  same.files = request.validation_files;
  same.target = data.layout.target;
  same.features = data.layout.features;
  MappedData other =
      read_data(same, input_names(model), needs_target(request.objective.loss), data.layout);
  if (other.layout.classes != data.layout.classes)
    throw gc::Error("the validation's target is not of the same kind as the training's");
  std::map<std::string, gc::Type> fitted;
  make_objective(model, other, request.objective, fitted);  // for its checks of the data
  return gc::dataset(std::move(other.tensors));
}

}  // namespace

void eval(const EvalRequest& request) {
  const ModelFile file(request.model);
  const gc::Program model = file.open().program;
  const MappedData data = read_data(request.data, input_names(model),
                                    needs_target(request.objective.loss), stored_layout(file));
  std::map<std::string, gc::Type> fitted;
  const gc::Metrics metrics =
      gc::evaluate(make_objective(model, data, request.objective, fitted),
                   gc::dataset(data.tensors), request.options.batch, request.options.options);
  std::string text;
  for (const auto& [name, value] : metrics) {
    text += request.json ? fmt::format("{}{}: {}", text.empty() ? "" : ", ", json_string(name),
                                       std::isfinite(value) ? fmt::format("{:.7g}", value) : "null")
                         : fmt::format("{} {:.6g}\n", name, value);
  }
  say(stdout, request.json ? "{" + text + "}\n" : text);
}

bool train(TrainRequest request) {
  gc::TrainOptions options = request.options;
  options.cluster = gc::mpi_cluster();
  const bool is_first = options.cluster == nullptr || options.cluster->rank() == 0;
  // An ONNX file's are frozen as it is imported, and a pattern may fit an initialiser that is no
  // parameter.
  if (!is_onnx_path(request.model.path))
    options.step.freeze = std::exchange(request.model.options.freeze, {});
  const ModelFile file(request.model);
  if (is_first) check_outputs(request);
  gc::onnx::Imported imported = file.open();
  if (is_first) report_import(imported);
  const gc::Program model =
      request.head ? with_head(std::move(imported.program), *request.head, options.seed)
                   : std::move(imported.program);
  TableLayout known = stored_layout(file);
  if (request.head) known = {.features = known.features};
  const MappedData data =
      read_data(request.data, input_names(model), needs_target(request.objective.loss), known);
  gc::Data rows = gc::dataset(data.tensors);
  if (!request.validation_files.empty()) options.validation = validation_of(request, data, model);
  if (request.validation_share) {
    const gc::DataSplit parts = gc::split_data(rows, *request.validation_share, options.seed);
    rows = parts.training;
    options.validation = parts.validation;
  }

  std::map<std::string, gc::Type> fitted;
  gc::Program program = make_objective(model, data, request.objective, fitted);
  if (request.lora) {
    if (request.head) request.lora->train = {"head.weight", "head.bias"};
    request.lora->seed = options.seed;
    program = gc::add_lora(std::move(program), *request.lora);
  }
  if (request.precision) program = gc::autocast(std::move(program), {.dtype = *request.precision});

  const auto report = [&](const gc::Progress& progress) {
    if (progress.event == Event::start) print_plan(progress, program, data, fitted, options);
    if (progress.event != Event::epoch && progress.event != Event::end) return true;
    if (!request.log.empty()) gc::save_file(to_csv(progress.history), request.log);
    if (!request.curve.empty()) gc::save_file(to_svg(progress.history), request.curve);
    return true;
  };
  if (is_first)
    options.callbacks = {report, gc::progress_bar(std::cerr, isatty(STDERR_FILENO) != 0)};
  options.callbacks.emplace_back([](const gc::Progress& progress) {
    if (progress.event == Event::start) catch_interruptions();
    return !is_interrupted;
  });
  const gc::History history = gc::train(program, rows, options);

  const bool is_done = history.end != gc::History::End::interrupted;
  if (is_first && !is_done)
    say(stdout, fmt::format("interrupted: the same command with --resume goes on from {}\n",
                            options.checkpoint));
  if (!is_first || !is_done) return is_done;
  write_model(request, file, request.lora ? gc::merge_lora(model, program) : model, data.layout);
  if (history.end == gc::History::End::stopped_early)
    say(stdout, fmt::format("stopped early; the best epoch was {}\n", history.best_epoch));
  say(stdout,
      fmt::format("wrote {}{}\n", request.output,
                  options.keep_best ? fmt::format(", as of epoch {}", history.best_epoch) : ""));
  // One that was not asked for has served its purpose.
  if (request.drops_checkpoint) std::filesystem::remove(options.checkpoint);
  return true;
}

}  // namespace tool
