#pragma once

#include <memory>

#include "gradcut/detail/inner.hpp"
#include "gradcut/value.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

class Module;

/// A tensor of a module: a parameter or a buffer. While a program is built it can be used as a
/// Value.
class Parameter {
 public:
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;
  ~Parameter();

  /// Declares it in the current program, unless it is there. One that is absent, such as a bias
  /// that was not asked for, gives an undefined Value.
  operator Value() const;

  /// Programs share it, so that writing to it needs no new trace. Undefined if absent or lazy.
  Tensor tensor() const;
  /// Takes another tensor, of any shape. While a Program or a Function has the present one, the
  /// numbers are copied into that, and another shape or dtype is an error.
  void set(const Tensor& tensor);
  /// From now on the two are one parameter, with the other's tensor. It is an error while a
  /// Program or a Function has this one's tensor.
  void tie(const Parameter& other);
  /// Stops it from getting a gradient, or lets it get one again.
  void freeze(bool frozen = true);

  bool is_frozen() const;
  /// It is still waiting for its module's first input.
  bool is_lazy() const;

 private:
  friend struct detail::ModuleAccess;
  Parameter(Module* owner, std::shared_ptr<detail::ParameterState> state);

  Module* owner_;
  std::shared_ptr<detail::ParameterState> state_;
};

/// Restarts the random numbers that layers draw their first weights from, in the order that they
/// are constructed. All threads share them.
void seed(std::uint64_t value);
/// First weights for a layer of your own: within plus or minus `bound`, or about 0.
Tensor draw_uniform(const Sizes& sizes, double bound);
Tensor draw_normal(const Sizes& sizes, double deviation = 1);

}  // namespace gradcut::nn
#pragma GCC visibility pop
