#include "tool/usage.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "gradcut/detail/text.hpp"

namespace tool {
namespace {

using Words = std::vector<std::string>;
using gradcut::detail::escaped;
using gradcut::detail::suggestion;

std::string spaced(const Words& words) { return CLI::detail::join(words, " "); }

std::vector<const CLI::App*> commands_of(const CLI::App& app) { return app.get_subcommands({}); }

Words command_names(const CLI::App& app) {
  Words names;
  for (const CLI::App* command : commands_of(app)) names.push_back(command->get_name());
  return names;
}

Words option_names(const CLI::App& command) {
  Words names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

/// The choices that `one_of` has written into an option's help.
Words choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const std::size_t open = type.find('{');
  if (open == std::string::npos) return {};
  return CLI::detail::split(type.substr(open + 1, type.find('}') - open - 1), ',');
}

std::string bash_completion(const CLI::App& app) {
  std::string cases = fmt::format("    1,*) words='{}' ;;\n", spaced(command_names(app)));
  for (const CLI::App* command : commands_of(app)) {
    for (const CLI::Option* option : command->get_options()) {
      const Words choices = choices_of(*option);
      const std::string before =
          option->get_positional() ? command->get_name() : option->get_name();
      if (!choices.empty())
        cases += fmt::format("    *,{},{},*) words='{}' ;;\n", command->get_name(), before,
                             spaced(choices));
    }
    cases += fmt::format("    *,{},*,-*) words='{}' ;;\n", command->get_name(),
                         spaced(option_names(*command)));
  }
  return fmt::format(R"sh(_gradcut() {{
  local words='' word="${{COMP_WORDS[COMP_CWORD]}}"
  case "$COMP_CWORD,${{COMP_WORDS[1]}},${{COMP_WORDS[COMP_CWORD-1]}},$word" in
{}  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _gradcut gradcut
)sh",
                     cases);
}

std::string fish_completion(const CLI::App& app) {
  const auto quoted = [](const std::string& text) {
    return "'" + CLI::detail::find_and_replace(text, "'", "\\'") + "'";
  };
  std::string text;
  for (const CLI::App* command : commands_of(app)) {
    text += fmt::format("complete -c gradcut -n __fish_use_subcommand -f -a {} -d {}\n",
                        command->get_name(), quoted(command->get_description()));
    for (const CLI::Option* option : command->get_options()) {
      const Words choices = choices_of(*option);
      const std::string values = choices.empty()
                                     ? (option->get_items_expected_max() > 0 ? " -r" : "")
                                     : " -x -a " + quoted(spaced(choices));
      for (const std::string& name : option->get_lnames()) {
        text +=
            fmt::format("complete -c gradcut -n '__fish_seen_subcommand_from {}' -l {}{} -d {}\n",
                        command->get_name(), name, values, quoted(option->get_description()));
      }
    }
  }
  return text;
}

std::string failure(const CLI::App* app, const CLI::Error& error) {
  const std::vector<CLI::App*> chosen = app->get_subcommands();
  const CLI::App& command = chosen.empty() ? *app : *chosen[0];
  std::string cause = error.what();
  for (const std::string& word : app->remaining(true)) {
    const bool is_option = word.starts_with("--");
    if (!is_option && !chosen.empty()) continue;
    const std::string name = word.substr(0, word.find('='));
    cause =
        fmt::format("there is no {} {}{}", is_option ? "option" : "command", name,
                    suggestion(name, is_option ? option_names(command) : command_names(command)));
    break;
  }
  return fmt::format("gradcut: {}\nSee gradcut {}--help.\n", escaped(cause),
                     chosen.empty() ? "" : command.get_name() + " ");
}

}  // namespace

CLI::Validator one_of(const Words& words) {
  const auto check = [words](const std::string& word) {
    if (std::ranges::count(words, word) > 0) return std::string();
    return fmt::format("{} is not among {}{}", word, CLI::detail::join(words, ", "),
                       suggestion(word, words));
  };
  return {check, "{" + CLI::detail::join(words, ",") + "}"};
}

void finish_usage(CLI::App& app) {
  const auto shell = std::make_shared<std::string>();
  CLI::App* completion =
      app.add_subcommand("completion", "Print a script that completes these commands in a shell");
  completion->add_option("SHELL", *shell)->required()->check(one_of({"bash", "zsh", "fish"}));
  completion->footer("Example: source <(gradcut completion bash)");
  completion->callback([shell, &app] {
    fmt::print("{}{}", *shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "",
               *shell == "fish" ? fish_completion(app) : bash_completion(app));
  });
  const std::string codes = "It exits with 0 on success, 1 for bad input and 2 for bad usage";
  for (CLI::App* command : app.get_subcommands({})) {
    const std::string& name = command->get_name();
    const char* const interrupted = name == "train" ? ", and 130 if it is interrupted" : "";
    command->footer(fmt::format("{}\n\n{}{}.", command->get_footer(), codes,
                                name == "check" ? ", and 3 if a check fails" : interrupted));
  }
  app.footer("Example: gradcut inspect model.onnx\n\n" + codes + ".");
  app.require_subcommand(0, 1);
  app.failure_message(failure);
}

}  // namespace tool
