// Exports the joint program of every op case, with inputs and our results, for ONNX Runtime to
// repeat. Usage: oracle_exports FOLDER

#include <fmt/core.h>

#include <iostream>

#include "support/exported_cases.hpp"

namespace gc = gradcut;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  int faults = 0;
  op_cases::for_each_export(
      [&](const std::string& name, const op_cases::Exported& exported) {
        const std::string path = fmt::format("{}/{}", argv[1], name);
        gc::onnx::write_model(exported.model, path + ".onnx");
        gc::save_safetensors(exported.inputs, path + ".inputs");
        gc::save_safetensors(exported.outputs, path + ".outputs");
      },
      [&](const std::string& name, const gc::Error& error) {
        std::cerr << name << ": " << error.what() << '\n';
        ++faults;
      });
  return faults == 0 ? 0 : 1;
}
