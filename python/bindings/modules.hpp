#pragma once

#include "common.hpp"

namespace bindings {

/// Binds the layers and the containers of `gradcut.nn`.
void bind_module_classes(nb::module_& module);

}  // namespace bindings
