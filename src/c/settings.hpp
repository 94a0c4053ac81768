// The JSON that the C API takes in place of structs of options, which could never grow.
#pragma once

#include "gradcut/fine_tune.hpp"

namespace gradcut::c {

/// Takes null too. It refuses a key that is no option with one of these uses, or with `uses` of 0,
/// no option at all.
FineTuneOptions settings_of(const char* text, unsigned uses);

onnx::ImportOptions import_settings(const char* text);
Options function_settings(const char* text);

}  // namespace gradcut::c
