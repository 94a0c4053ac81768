// What goes into a call of a Function and what comes out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradcut/detail/inner.hpp"
#include "gradcut/tensor.hpp"
#include "gradcut/tree.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// The outputs of a call, or the gradients of a backward call. They are never overwritten.
///
/// Gradients have a slot for each input and then for each parameter, under its own name. A slot
/// with no gradient holds an undefined Tensor.
class Results {
 public:
  Results() = default;

  std::size_t size() const;
  Tensor operator[](std::size_t index) const;
  Tensor operator[](std::string_view name) const;
  const std::vector<std::string>& names() const;
  const Tensor* begin() const;
  const Tensor* end() const;
  /// Returns the results as a map by name, in which nested outputs (or inputs) have the nesting
  /// that they were declared with.
  Tree<Tensor> tree() const;

 private:
  friend struct runtime::CallAccess;
  std::shared_ptr<const runtime::ResultBlock> block_;
};

/// The inputs or seeds of a call: `{x, y}`, `{{"x", x}, {"y", y}}`, a container, or a map of trees.
/// It refers to what it was made from, so use it only as an argument.
class Arguments {
 public:
  /// One `{name, tensor}` of a list.
  struct Named {
    std::string_view name;
    const Tensor& tensor;
  };

  Arguments() = default;
  Arguments(std::initializer_list<Tensor> tensors) : positional_(tensors.begin(), tensors.size()) {}
  Arguments(std::span<const Tensor> tensors) : positional_(tensors) {}
  Arguments(const std::vector<Tensor>& tensors) : positional_(tensors) {}
  Arguments(const Results& results) : positional_(results.begin(), results.end()) {}
  Arguments(std::initializer_list<Named> tensors) : named_(tensors.begin(), tensors.size()) {}
  Arguments(const std::map<std::string, Tensor>& tensors) : map_(&tensors) {}
  Arguments(const Tree<Tensor>& tree) : tree_(&tree) {}

  /// Seeds of ones, for every output that takes a seed.
  static Arguments ones() {
    Arguments seeds;
    seeds.are_ones_ = true;
    return seeds;
  }

 private:
  friend struct runtime::CallAccess;
  std::span<const Tensor> positional_;
  std::span<const Named> named_;
  const std::map<std::string, Tensor>* map_ = nullptr;
  const Tree<Tensor>* tree_ = nullptr;
  bool are_ones_ = false;
};

/// The kind of a call: one of a Function's three, or `Tape::backward`.
enum class CallKind : std::uint8_t { run, eval, forward, backward };

/// While a CallOverride lives, every call on this thread goes through `wrap`, which runs the call
/// by calling `proceed`. Overrides nest, and the newest is the outermost.
class CallOverride {
 public:
  using Proceed = std::function<Results(const Arguments&)>;
  using Wrap = std::function<Results(CallKind, const Arguments&, const Proceed& proceed)>;

  explicit CallOverride(Wrap wrap);
  CallOverride(const CallOverride&) = delete;
  CallOverride& operator=(const CallOverride&) = delete;
  ~CallOverride();

 private:
  friend struct runtime::CallAccess;
  Wrap wrap_;
  const CallOverride* older_;
};

}  // namespace gradcut
#pragma GCC visibility pop
