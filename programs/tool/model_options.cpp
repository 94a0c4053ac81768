#include "tool/model_options.hpp"

#include <charconv>

namespace tool {

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<std::string>& list,
                      const std::string& help) {
  return command.add_option(name, list, help)->delimiter(',')->allow_extra_args(false);
}

void add_device(CLI::App& command, gradcut::Options& options) {
  command.add_option("--threads", options.threads, "By default, all cores");
  command.add_option_function<std::string>(
      "--device", [&options](const std::string& name) { options.device = gradcut::Device(name); },
      "cpu (the default), reference, cuda or cuda:N");
}

void add_model(CLI::App& command, ModelRequest& model) {
  command.add_option("MODEL", model.path, "An .onnx file, or a program saved as JSON")->required();
  gradcut::onnx::ImportOptions& options = model.options;
  command.add_flag("--training", options.training, "Batch norms use the batch, and dropout drops");
  const auto set_dims = [&options](const std::vector<std::string>& settings) {
    for (const std::string& setting : settings) {
      const std::size_t sign = setting.rfind('=');
      std::int64_t& size = options.dims[setting.substr(0, sign)];
      const char* const end = setting.data() + setting.size();
      const auto read = std::from_chars(setting.data() + sign + 1, end, size);
      if (sign == std::string::npos || read.ec != std::errc() || read.ptr != end || size < 0)
        throw CLI::ValidationError("--dim", "expected NAME=NUMBER, not " + setting);
    }
  };
  for (CLI::Option* option :
       {add_list(command, "--train", options.train,
                 "Train these initialisers or modules too; * stands for anything"),
        add_list(command, "--freeze", options.freeze, "Do not train these"),
        add_list(command, "--outputs", options.outputs,
                 "Return these values, which may be inner ones"),
        command.add_flag("--tie,!--no-tie", options.tie,
                         "Tie weights that are each other's transpose (the default)"),
        command.add_flag_callback(
            "--no-untie", [&options] { options.untie = false; },
            "Keep weights shared that the exporter merged"),
        command.add_flag_callback(
            "--no-recognise", [&options] { options.recognise = false; },
            "Keep norms and GELU as the exporter spelt them out"),
        command.add_flag("--free-batch", options.free_batch,
                         "Take any batch size, though the file has one baked in"),
        command
            .add_option_function<std::vector<std::string>>(
                "--dim", set_dims, "Numbers for symbolic dims, as NAME=NUMBER")
            ->delimiter(',')
            ->allow_extra_args(false)}) {
    option->group("Importing ONNX");
  }
}

}  // namespace tool
