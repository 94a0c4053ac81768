// Modules. Their names, layouts and initial weights follow PyTorch's.
#pragma once

#include "gradcut/nn/activations.hpp"
#include "gradcut/nn/containers.hpp"
#include "gradcut/nn/layers.hpp"
#include "gradcut/nn/module.hpp"
#include "gradcut/nn/norms.hpp"
#include "gradcut/nn/program_module.hpp"
#include "gradcut/nn/sequences.hpp"
