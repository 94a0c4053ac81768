// What the reductions share: the attributes `axes` and `keep_dims`, and the plain loop.
#pragma once

#include "ops/elementwise.hpp"

namespace gradcut::ops {

struct Reducer {
  std::string summary;
  /// The result for no elements. Without one, an empty reduction is an error.
  std::optional<int> identity;
  ScalarFunction combine;
  decltype(OpDef::gradient) gradient;
};

void add_reduction(OpList& ops, const ir::BuiltinOp<attr::Reduction>& op, Reducer reducer,
                   Accepts accepts);

/// Emits a reduction. `axes` is as the user gave it.
Value reduce(const ir::BuiltinOp<attr::Reduction>& op, const Operand& x, const Ints& axes,
             bool keep_dims);

/// A value of the result's shape with the reduced dims put back as 1, so that it broadcasts.
Value with_kept_dims(const Value& reduced, const Attributes& attributes);

/// The gradient of one candidate for an `extreme`: `share` if it `wins`, and otherwise zero, even
/// where the share is infinite. An extreme that is NaN gives NaN to every candidate.
Value share_if(const Value& wins, const Value& share, const Value& extreme);

}  // namespace gradcut::ops
