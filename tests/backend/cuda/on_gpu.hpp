// What the tests on a GPU share.
#pragma once

#include "backend/cuda/gpu.hpp"
#include "support/support.hpp"

namespace cuda = gc::backend::cuda;
inline const gc::Device gpu("cuda");
