// The two checks that compare numbers. Each leaves the name of its Finding to the caller.
#pragma once

#include "inspect/sample_run.hpp"

namespace gradcut::inspect {

/// Compares the gradients of a forward program with finite differences.
Finding check_differences(const SampleRun& sample, const Options& options);
/// Compares the results of a program under these options with those of another device.
Finding check_agreement(const SampleRun& sample, const Options& options, Device other);

}  // namespace gradcut::inspect
