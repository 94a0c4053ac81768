// Tracing: from C++ functions on Values to programs. The function is called once, so its own loops
// and branches unroll.
//
// The function may return a Value, Values, a std::map of them by name, a Tree, or a pair or tuple
// of those.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "gradcut/autodiff.hpp"
#include "gradcut/detail/tracing.hpp"
#include "gradcut/function.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Calls `f` with an input for each Input, Type or example Tensor, and with other arguments as they
/// are. Inputs without a name are x0, x1 and so on. A map's outputs have its keys as names, and a
/// Value that was `named` has that name. Any other result is `y`, with the parts y.0, y.1 and so
/// on.
template <class F, class... Args>
Program trace(F&& f, Args&&... arguments) {
  Program program;
  const ProgramScope scope(program);
  detail::declare_outputs(program, detail::to_tree(detail::call_traced(program, f, arguments...)));
  return program;
}

/// A function on Values that also takes Tensors, and then returns Tensors.
///
/// It traces once for each set of dtypes, sizes, modules and other arguments (numbers, enums and
/// strings), and again when a module that it used has changed. Traces that come out alike share
/// their plans. It cannot see changes to anything else that the function captures.
template <class F>
class Compiled {
 public:
  Compiled(F f, Options options) : f_(std::move(f)), cache_(std::move(options)) {}

  template <class... Args>
  auto operator()(Args&&... arguments) const {
    if constexpr ((detail::is_traced<Args> || ...)) {
      return f_(arguments...);
    } else {
      using Result = decltype(detail::call_traced(std::declval<Program&>(), f_, arguments...));
      const detail::Signature signature(arguments...);
      return detail::from_results<Result>(find(signature, arguments...).run(signature.tensors));
    }
  }

  /// Saves what backward needs, as `Function::forward` does.
  template <class... Args>
  Forward forward(Args&&... arguments) const {
    const detail::Signature signature(arguments...);
    return find(signature, arguments...).forward(signature.tensors);
  }

  /// The Function that a call with these arguments runs.
  template <class... Args>
  Function function(Args&&... arguments) const {
    const detail::Signature signature(arguments...);
    Function found = find(signature, arguments...);
    cache_.hand_out(signature.key);
    return found;
  }

  /// The statistics of its Functions, summed over all traces.
  Statistics statistics() const { return cache_.statistics(); }

 private:
  template <class... Args>
  Function find(const detail::Signature& signature, Args&... arguments) const {
    const auto build = [&](Program& program) {
      program.output("y", detail::to_tree(detail::call_traced(program, f_, arguments...)));
    };
    return cache_.find_or_trace(signature.key, std::cref(build));
  }

  mutable F f_;
  detail::TraceCache cache_;
};

/// Makes a Compiled function, like `jax.jit`. It keeps a copy of a function, and a reference to a
/// module.
template <class F>
auto compile(F&& f, Options options = {}) {
  return Compiled(detail::hold(std::forward<F>(f)), std::move(options));
}

/// Returns a compiled function that gives the Value of `f`, and the gradient of its sum with
/// respect to the first argument. If that argument is Values, there is a gradient for each. If it
/// is a module, the gradient is a map with an entry for each parameter that is not frozen and that
/// the result depends on.
template <class F>
auto value_and_grad(F&& f, Options options = {}) {
  return compile(
      [f = detail::hold(std::forward<F>(f))](auto&& x, auto&&... rest) mutable {
        const std::size_t first_op = detail::ops_so_far(rest...);
        decltype(auto) variable = detail::as_variable(x);
        Value y = f(variable, rest...);
        auto found = detail::gradient_for(y, variable, first_op);
        return std::pair(std::move(y), std::move(found));
      },
      std::move(options));
}

/// Like `value_and_grad`, but the compiled function returns only the gradient.
template <class F>
auto grad(F&& f, Options options = {}) {
  return compile(
      [f = detail::hold(std::forward<F>(f))](auto&& x, auto&&... rest) mutable {
        const std::size_t first_op = detail::ops_so_far(rest...);
        decltype(auto) variable = detail::as_variable(x);
        const Value y = f(variable, rest...);
        return detail::gradient_for(y, variable, first_op);
      },
      std::move(options));
}

}  // namespace gradcut
#pragma GCC visibility pop
