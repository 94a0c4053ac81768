// All of gradcut. The docs write `namespace gc = gradcut;`.
#pragma once

#include "gradcut/autocast.hpp"
#include "gradcut/autodiff.hpp"
#include "gradcut/error.hpp"
#include "gradcut/function.hpp"
#include "gradcut/gradcheck.hpp"
#include "gradcut/io.hpp"
#include "gradcut/op_def.hpp"
#include "gradcut/ops.hpp"
#include "gradcut/passes.hpp"
#include "gradcut/program.hpp"
#include "gradcut/random.hpp"
#include "gradcut/split.hpp"
#include "gradcut/tensor.hpp"
#include "gradcut/train.hpp"
