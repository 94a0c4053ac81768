// Times each op case, forward and with its gradient. Usage: op_timing [PART OF A NAME] [SECONDS]
#include <fmt/core.h>

#include <iostream>
#include <string>

#include "benchmarks/timing.hpp"
#include "support/op_cases.hpp"

namespace gc = gradcut;

int main(int argc, char** argv) try {
  const std::string filter = argc > 1 ? argv[1] : "";
  const double seconds = argc > 2 ? std::stod(argv[2]) : 0.1;
  fmt::print("{:<36} {:<5} {:>12} {:>18}\n", "m, n, k = 128, 512, 256", "dtype", "forward, us",
             "with backward, us");
  for (const op_cases::Case& op_case : op_cases::all()) {
    if (op_case.name.find(filter) == std::string::npos) continue;
    const op_cases::Inputs inputs = op_case.instance({128, 512, 256}, op_case.dtypes[0]);
    const gc::Function f(inputs.program);
    fmt::print(
        "{:<36} {:<5} {:>12.1f} {:>18.1f}\n", op_case.name, to_string(op_case.dtypes[0]),
        1e6 * timing::median_seconds(seconds, [&] { f.run(inputs.tensors); }),
        1e6 * timing::median_seconds(seconds, [&] { f.forward(inputs.tensors).tape.backward(); }));
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
