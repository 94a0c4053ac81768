// Derivatives. All of them are ordinary ops, so they can be differentiated again.
#pragma once

#include <functional>
#include <source_location>
#include <vector>

#include "gradcut/op_def.hpp"
#include "gradcut/program.hpp"

namespace gradcut {

/// The joint program: the program in training mode, followed by its backward ops.
/// It takes a seed `y.seed` for each floating-point output that is not a `stop_gradient`, and
/// returns `x.grad` for each input and parameter that is not frozen. A parameter that no output
/// depends on has no gradient; such an input has zeros.
Program append_backward(Program program);

// The rest append to the program that their arguments belong to.

/// The gradient of the sum of `y`'s elements for each of `xs`; undefined where `y` does not depend
/// on it.
std::vector<Value> gradients(const Value& y, const std::vector<Value>& xs);
/// The same for one value; zeros if `y` does not depend on it.
Value gradient(const Value& y, const Value& x);

/// Vector-Jacobian product: one seed for each of `ys`, one result for each of `xs`.
std::vector<Value> vjp(const std::vector<Value>& ys, const std::vector<Value>& xs,
                       const std::vector<Value>& seeds);
/// Jacobian-vector product: one tangent for each of `xs`, one result for each of `ys`.
std::vector<Value> jvp(const std::vector<Value>& ys, const std::vector<Value>& xs,
                       const std::vector<Value>& tangents);
/// Hessian-vector product of the sum of `y`: one vector and one result for each of `xs`.
std::vector<Value> hvp(const Value& y, const std::vector<Value>& xs,
                       const std::vector<Value>& vectors);
/// Has the dims of `y`, which must be static, and then those of `x`. It takes one backward sweep
/// for each element of `y`.
Value jacobian(const Value& y, const Value& x);

/// The outputs of `forward(inputs)`, which are differentiated by `backward` and not op by op.
/// `forward` must get every floating-point value that it reads through `inputs`, and `backward`
/// through its argument.
std::vector<Value> with_gradient(
    const std::vector<Value>& inputs,
    const std::function<std::vector<Value>(const std::vector<Value>&)>& forward,
    const std::function<std::vector<Value>(const GradientCall&)>& backward,
    std::source_location where = std::source_location::current());

}  // namespace gradcut
