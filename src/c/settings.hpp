// The JSON that the C API takes in place of structs of options, which could never grow.
#pragma once

#include "gradcut/fine_tune.hpp"

namespace gradcut::c {

/// Parses the settings, where null or empty text means the defaults. It refuses a key unless that
/// is an option with one of `uses`. If `uses` is 0, every option is allowed.
FineTuneOptions settings_of(const char* text, unsigned uses);

onnx::ImportOptions import_settings(const char* text);
Options function_settings(const char* text);

}  // namespace gradcut::c
