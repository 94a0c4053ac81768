// The commands `train` and `eval`. The library does their work.
#include <fmt/core.h>

#include <atomic>
#include <cmath>
#include <iostream>
#include <memory>

#include "gradcut/detail/option_table.hpp"
#include "gradcut/detail/process.hpp"
#include "tool/model_options.hpp"
#include "tool/option_flags.hpp"
#include "tool/text.hpp"

namespace tool {
namespace {

namespace gc = gradcut;

struct Request {
  std::string model;
  std::vector<std::string> data;
  std::string output;
  gc::FineTuneOptions options;
  bool json = false;
};

std::atomic<bool> is_interrupted = false;

/// Returns false if the training was interrupted.
bool train(const Request& request) {
  check_usage(request.options);
  gc::FineTuneHost host{.say =
                            [](const std::string& line) {
                              say(stdout, line);
                              static_cast<void>(std::fflush(stdout));
                            },
                        .on_import = report_import,
                        .cluster = gc::mpi_cluster()};
  host.callbacks.emplace_back([](const gc::Progress& progress) {
    if (progress.event == gc::Progress::Event::start)
      gc::detail::catch_interruptions([](int /*signal*/) { is_interrupted = true; });
    return !is_interrupted;
  });
  if (host.cluster == nullptr || host.cluster->rank() == 0)
    host.callbacks.push_back(gc::progress_bar(std::cerr, gc::detail::is_terminal(stderr)));
  return gc::fine_tune(request.model, request.data, request.output, request.options, host).end !=
         gc::History::End::interrupted;
}

void eval(const Request& request) {
  check_usage(request.options);
  std::string text;
  for (const auto& [name, value] :
       gc::evaluate_file(request.model, request.data, request.options)) {
    text += request.json ? fmt::format("{}{}: {}", text.empty() ? "" : ", ", json_string(name),
                                       std::isfinite(value) ? fmt::format("{:.7g}", value) : "null")
                         : fmt::format("{} {:.6g}\n", name, value);
  }
  say(stdout, request.json ? "{" + text + "}\n" : text);
}

void add_shared(CLI::App& command, Request& request, unsigned uses) {
  command.add_option("MODEL", request.model, "An .onnx file, or a program saved as JSON")
      ->required();
  command
      .add_option(
          "--data", request.data,
          "A table, .npz or .safetensors; or NAME=FILE for .npy and IDX. It may be repeated")
      ->required()
      ->allow_extra_args(false);
  add_option_flags(command, request.options, uses);
  command.get_option("--loss")->required();
}

}  // namespace

void add_training_commands(CLI::App& app, int& status) {
  const auto request = std::make_shared<Request>();
  CLI::App* training = app.add_subcommand("train", "Train a model on a data file");
  training->add_option("--output", request->output, "It ends in .onnx or .json")->required();
  add_shared(*training, *request, 0);
  training->footer(
      "Example: gradcut train model.onnx --data rows.csv --loss cross_entropy --epochs 5 --output "
      "tuned.onnx");
  training->callback([request, &status] { status = train(*request) ? 0 : 130; });

  CLI::App* evaluating =
      app.add_subcommand("eval", "Report a model's loss and metrics on a data file");
  evaluating->add_flag("--json", request->json, "Print one line of JSON");
  add_shared(*evaluating, *request, gc::detail::OptionInfo::evaluating);
  evaluating->footer("Example: gradcut eval tuned.onnx --data test.csv --loss cross_entropy");
  evaluating->callback([request] { eval(*request); });
}

}  // namespace tool
