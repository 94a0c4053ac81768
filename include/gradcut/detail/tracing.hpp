// The implementation of trace.hpp. No part of the public interface.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include <typeinfo>
#include "gradcut/detail/revision.hpp"
#include "gradcut/function.hpp"

#pragma GCC visibility push(default)
namespace gradcut::detail {

using NamedValues = std::map<std::string, Value>;

template <class T, class... Kinds>
concept OneOf = (std::is_same_v<std::remove_cvref_t<T>, Kinds> || ...);
template <class T>
concept IsModule = requires(T& module) { module.revision().identity(); };
template <class T>
concept IsTuple = requires { std::tuple_size<T>::value; };
template <class T>
inline constexpr bool is_traced = OneOf<T, Value, Values>;

template <class F>
auto hold(F&& f) {
  if constexpr (IsModule<F> && std::is_lvalue_reference_v<F>) {
    return std::ref(f);
  } else {
    return std::decay_t<F>(std::forward<F>(f));
  }
}

// Arguments become inputs.

Value declare_input(Program& program, const Input& input);
Value declare_input(Program& program, const Type& type);
Value declare_input(Program& program, const Tensor& example);
Values declare_input(Program& program, const std::vector<Tensor>& examples);

/// Modules that are arguments are named in the order of the arguments.
void declare_module(Program& program, const Revision& module);

template <class T>
decltype(auto) as_traced(Program& program, T& argument) {
  if constexpr (IsModule<T>) declare_module(program, argument.revision());
  if constexpr (OneOf<T, Input, Type, Tensor, std::vector<Tensor>>) {
    return declare_input(program, argument);
  } else {
    return argument;
  }
}

template <class F, class... Args>
auto call_traced([[maybe_unused]] Program& program, F& f, Args&... arguments) {
  // Braces, so that the inputs are declared in order.
  std::tuple<decltype(as_traced(program, arguments))...> traced{as_traced(program, arguments)...};
  return std::apply(f, traced);
}

/// The cache key of a trace, and the tensors to run that trace on.
struct Signature {
  template <class... Args>
  explicit Signature(const Args&... arguments) {
    (add(arguments), ...);
  }

  void add(const Tensor& tensor);
  void add(const std::vector<Tensor>& list);
  void add_bytes(char kind, const void* bytes, std::size_t count);
  template <class T>
  void add(const T& argument) {
    if constexpr (IsModule<T>) {
      const std::uint64_t identity = argument.revision().identity();
      add_bytes('m', &identity, sizeof(identity));
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      add_bytes('s', std::string_view(argument).data(), std::string_view(argument).size());
    } else {
      static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T>,
                    "a compiled function takes Tensors, vectors of them, modules, numbers, enums "
                    "and strings");
      add(typeid(T).name());
      add_bytes('n', &argument, sizeof(argument));
    }
  }

  std::string key;
  std::vector<Tensor> tensors;
};

// Results become outputs, and outputs results.

Tree<Value> to_tree(const Value& value);
Tree<Value> to_tree(const Values& values);
Tree<Value> to_tree(const NamedValues& values);
inline Tree<Value> to_tree(const Tree<Value>& tree) { return tree; }
template <IsTuple T>
Tree<Value> to_tree(const T& parts) {
  return std::apply([](const auto&... part) { return Tree<Value>::list({to_tree(part)...}); },
                    parts);
}
void declare_outputs(Program& program, const Tree<Value>& outputs);

Tensor from_tree(const Tree<Tensor>& tree, std::type_identity<Value> kind);
std::vector<Tensor> from_tree(const Tree<Tensor>& tree, std::type_identity<Values> kind);
std::map<std::string, Tensor> from_tree(const Tree<Tensor>& tree,
                                        std::type_identity<NamedValues> kind);
inline Tree<Tensor> from_tree(const Tree<Tensor>& tree, std::type_identity<Tree<Value>> /*kind*/) {
  return tree;
}
template <IsTuple T>
auto from_tree(const Tree<Tensor>& tree, std::type_identity<T> /*kind*/) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return std::tuple{from_tree(tree[I], std::type_identity<std::tuple_element_t<I, T>>())...};
  }(std::make_index_sequence<std::tuple_size_v<T>>());
}

template <class Result>
auto from_results(const Results& results) {
  if constexpr (std::is_same_v<Result, Value>) {
    return results["y"];
  } else {
    return from_tree(results.tree()["y"], std::type_identity<Result>());
  }
}

// The variables that `grad` differentiates with respect to. A Value gets a copy, so that other
// paths to it do not count.

Value as_variable(const Value& x);
Values as_variable(const Values& xs);
template <IsModule T>
T& as_variable(T& module) {
  return module;
}

/// The number of ops so far. A module's parameters cannot be copied, so only the ops after this
/// point count toward their gradients.
std::size_t ops_in(const Value* value);
inline std::size_t ops_so_far() { return ops_in(nullptr); }
template <class First, class... Rest>
std::size_t ops_so_far(const First& first, const Rest&... rest) {
  if constexpr (OneOf<First, Value>) return ops_in(&first);
  if constexpr (OneOf<First, Values>)
    return first.empty() ? ops_so_far(rest...) : ops_in(first.data());
  return ops_so_far(rest...);
}

Value gradient_for(const Value& y, const Value& x, std::size_t first_op);
Values gradient_for(const Value& y, const Values& xs, std::size_t first_op);
NamedValues gradient_for(const Value& y, const NamedValues& xs, std::size_t first_op);
template <IsModule T>
NamedValues gradient_for(const Value& y, T& module, std::size_t first_op) {
  const ProgramScope scope(y);
  NamedValues xs;
  for (const auto& [name, parameter] : module.parameters()) {
    if (!parameter.is_frozen() && !parameter.is_lazy() && is_float(parameter.tensor().dtype()))
      xs[name] = parameter;
  }
  return gradient_for(y, xs, first_op);
}

/// The traces of one compiled function. Copies share them, and many threads may use it at once.
class TraceCache {
 public:
  explicit TraceCache(Options options);
  Function find_or_trace(const std::string& key, const std::function<void(Program&)>& build) const;
  /// Notes that the caller keeps a Function of this cache, which a new trace would not reach.
  void hand_out(const std::string& key) const;
  Statistics statistics() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace gradcut::detail
#pragma GCC visibility pop
