#include "tool/option_flags.hpp"

#include "gradcut/detail/option_table.hpp"
#include "gradcut/error.hpp"
#include "tool/usage.hpp"

namespace tool {
namespace {

namespace gc = gradcut;
using Options = gc::FineTuneOptions;

CLI::Option* add_flag(CLI::App& command, const gc::detail::OptionInfo& option,
                      Options::Flag& value) {
  const std::string flag = option.flag();
  return command.add_flag_function(
      flag + ",!--no-" + flag.substr(2), [&value](std::int64_t count) { value = count > 0; },
      option.help);
}

CLI::Option* add_flag(CLI::App& command, const gc::detail::OptionInfo& option,
                      Options::List& values) {
  CLI::Option* flag =
      command.add_option(option.flag(), values, option.help)->allow_extra_args(false);
  // A path may have a comma in it.
  return option.name == "validation" ? flag : flag->delimiter(',');
}

template <class T>
CLI::Option* add_flag(CLI::App& command, const gc::detail::OptionInfo& option,
                      std::optional<T>& value) {
  CLI::Option* flag = command.add_option(option.flag(), value, option.help);
  if (!option.choices.empty()) flag->check(one_of(option.choices));
  if (option.name == "memory_budget") flag->transform(CLI::AsSizeValue(true).description(""));
  return flag;
}

}  // namespace

void add_option_flags(CLI::App& command, Options& options, unsigned uses) {
  for (const gc::detail::OptionInfo& option : gc::detail::option_table()) {
    if (uses != 0 && (option.uses & uses) == 0) continue;
    CLI::Option* flag = std::visit(
        [&](auto field) { return add_flag(command, option, options.*field); }, option.field);
    if (!option.heading.empty()) flag->group(option.heading);
  }
}

void check_usage(const Options& options) {
  try {
    gc::detail::check_options(options);
  } catch (const gc::Error& error) {
    throw CLI::ValidationError(error.what());
  }
}

}  // namespace tool
