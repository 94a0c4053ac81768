#include "tool/model_options.hpp"

#include "gradcut/detail/option_table.hpp"
#include "tool/option_flags.hpp"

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
  add_option_flags(command, model.flags, gradcut::detail::OptionInfo::importing);
  command.parse_complete_callback([&model] {
    check_usage(model.flags);
    model.options = gradcut::detail::import_options(model.flags);
  });
}

}  // namespace tool
