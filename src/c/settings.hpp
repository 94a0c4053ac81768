// The JSON that the C API takes in place of structs of options, which could never grow.
#pragma once

#include "gradcut/fine_tune.hpp"

namespace gradcut::c {

/// Parses the settings, where null or empty text means the defaults. It refuses a key unless that
/// is an option with one of `uses`. If `uses` is 0, every option is allowed.
FineTuneOptions settings_of(const char* text, unsigned uses);

onnx::ImportOptions import_settings(const char* text);
Options function_settings(const char* text);

/// The options of an optimiser's or a trainer's steps.
TrainOptions step_settings(const FineTuneOptions& settings);
double checked_rate(double rate);

/// The entry of a checkpoint that counts the calls which have drawn random numbers.
inline constexpr const char* random_name = "training.random_calls";

}  // namespace gradcut::c
