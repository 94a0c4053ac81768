// The two checks that compare numbers. Each leaves the name of its Finding to the caller.
#pragma once

#include "inspect/sample_run.hpp"

namespace gradcut::inspect {

/// The gradients of a forward program against finite differences.
Finding check_differences(const SampleRun& sample, const Options& options);
/// The results of a program under these options against those of another device.
Finding check_agreement(const SampleRun& sample, const Options& options, Device other);

}  // namespace gradcut::inspect
