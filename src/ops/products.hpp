// The derivative of a product, without division.
#pragma once

#include "gradcut/value.hpp"

namespace gradcut::ops {

/// For each element of the vector `factors`, the product of the others that have its group number.
Value product_of_others(const Value& factors, const Value& groups);

}  // namespace gradcut::ops
