// The command line. It exits with 0 on success, 1 for bad input and 2 for bad usage.
#include <cstdio>
#include <exception>
#include <iostream>

#include <CLI/CLI.hpp>

#include "tool/commands.hpp"
#include "tool/workloads.hpp"

namespace {

int run(int argc, char** argv) {
  CLI::App app("Differentiates, splits and runs static graphs.", "gradcut");
  app.set_version_flag("--version", GRADCUT_VERSION);

  std::string path;
  std::string part;
  CLI::App* dump =
      app.add_subcommand("dump", "Print a program, its joint form, or one of its halves");
  dump->add_option("FILE", path, "A program saved as JSON")->required();
  dump->add_option("--part", part, "By default, the program as it is in the file")
      ->check(CLI::IsMember({"forward", "joint", "backward"}));
  dump->footer("Example: gradcut dump model.json --part backward");
  dump->callback([&] { tool::dump(path, part); });

  tool::BenchRequest request;
  CLI::App* bench = app.add_subcommand("bench", "Time a training step of a standard workload");
  bench->add_option("WORKLOAD", request.workload)
      ->required()
      ->check(CLI::IsMember(tool::workload_names()));
  CLI::Option* json = bench->add_flag("--json", request.json, "Print one line of JSON");
  bench->add_flag("--plan", request.plan, "Print the steps of the plan too")->excludes(json);
  bench->add_option("--seconds", request.seconds, "How long to measure for")
      ->check(CLI::Range(0.001, 3600.0))
      ->capture_default_str();
  bench->add_option("--threads", request.options.threads, "By default, all cores");
  bench->add_option("--instruction-set", request.options.instruction_set, "By default, the first")
      ->check(CLI::IsMember(gradcut::instruction_sets()));
  bench->footer("Example: gradcut bench mlp --json");
  bench->callback([&] { tool::bench(request); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "gradcut: " << error.what() << '\n';
    return 1;
  }
}
