// The JSON that the C API takes in place of structs of options, which could never grow.
#pragma once

#include "gradcut/onnx/convert.hpp"
#include "gradcut/optimisers.hpp"

namespace gradcut::c {

struct TrainingSettings {
  Options options;
  Optimiser optimiser;
  StepOptions step;
  std::string loss;
};

// Each takes null, and refuses a key that it has no use for.
onnx::ImportOptions import_settings(const char* text);
Options function_settings(const char* text);
/// Unless `has_loss`, just the optimiser and the step.
TrainingSettings training_settings(const char* text, bool has_loss);

}  // namespace gradcut::c
