// Derivatives. All of them are ordinary ops, so they can be differentiated again.
#pragma once

#include <functional>
#include <source_location>
#include <vector>

#include "gradcut/op_def.hpp"
#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// The joint program: the program in training mode, followed by its backward ops.
/// It takes a seed `y.seed` for each floating-point output that is not a `stop_gradient`, and
/// returns `x.grad` for each input and parameter that is not frozen. A parameter that no output
/// depends on has no gradient; such an input has zeros.
Program append_backward(Program program);

// The rest append to the program that their arguments belong to. They differentiate for the very
// value that they are given. `x[0]` makes a new value each time, so `gradient(y, x[0])` is an
// error: write `gradient(y, x)[0]`.

/// The gradient of the sum of `y`'s elements for each of `xs`; undefined where `y` does not depend
/// on it.
Values gradients(const Value& y, const Values& xs);
/// The same for one value; zeros if `y` does not depend on it.
Value gradient(const Value& y, const Value& x);

/// Vector-Jacobian product: one seed for each of `ys`, one result for each of `xs`.
Values vjp(const Values& ys, const Values& xs, const Values& seeds);
/// Jacobian-vector product: one tangent for each of `xs`, one result for each of `ys`.
Values jvp(const Values& ys, const Values& xs, const Values& tangents);
/// Hessian-vector product of the sum of `y`: one vector and one result for each of `xs`.
Values hvp(const Value& y, const Values& xs, const Values& vectors);
/// Has the dims of `y`, which must be static, and then those of `x`. It takes one backward sweep
/// for each element of `y`.
Value jacobian(const Value& y, const Value& x);

/// The outputs of `forward(inputs)`, which are differentiated by `backward` and not op by op.
/// `forward` must get every floating-point value that it reads through `inputs`, and `backward`
/// through its argument.
Values with_gradient(const Values& inputs, const std::function<Values(const Values&)>& forward,
                     const std::function<Values(const GradientCall&)>& backward,
                     std::source_location where = std::source_location::current());

/// Edits to the gradients around a piece of a program. They see those of floating-point values.
struct GradientHooks {
  /// Returns the seeds to use for the piece's outputs.
  std::function<Values(const Values& seeds)> before = {};
  /// Returns the gradients to pass on to the piece's inputs.
  std::function<Values(const Values& gradients, const Values& seeds)> after = {};
};
/// The outputs of `forward(inputs)`. The hooks are called now, and their ops run in backward.
Values with_hooks(const Values& inputs, const std::function<Values(const Values&)>& forward,
                  const GradientHooks& hooks,
                  std::source_location where = std::source_location::current());

}  // namespace gradcut
#pragma GCC visibility pop
