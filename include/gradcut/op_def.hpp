#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradcut/attributes.hpp"
#include "gradcut/value.hpp"
#include "gradcut/view.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// The operand types and attributes of one op, as its type rule and its cost rule see them.
class OpSignature {
 public:
  /// The number of operands.
  std::size_t size() const { return operands_.size(); }
  const Type& operator[](std::size_t operand) const;
  /// An operand's name and type, for an error message: `x f32[32,784]`.
  std::string describe(std::size_t operand) const;
  const Attributes& attributes() const { return *attributes_; }

 private:
  friend class ir::Graph;
  OpSignature(const ir::Graph& graph, std::span<const std::uint32_t> operands,
              const Attributes& attributes)
      : graph_(&graph), operands_(operands), attributes_(&attributes) {}

  const ir::Graph* graph_;
  std::span<const std::uint32_t> operands_;
  const Attributes* attributes_;
};

/// The arguments of a kernel. A custom op's views are contiguous, and its outputs uninitialised.
struct KernelCall {
  std::span<View> inputs;
  std::span<View> outputs;
  const Attributes& attributes;
  /// Uninitialised memory of the size that the op's `workspace` rule asked for.
  std::span<std::byte> workspace;
};

/// The arguments of a gradient rule.
struct GradientCall {
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  /// The gradient of each output; zeros for a floating-point output that has none.
  std::vector<Value> seeds;
  Attributes attributes;
  /// Which inputs need a gradient. A rule may skip the others.
  std::vector<bool> wanted;
};

/// What a kernel does to its operands beyond reading them. Checked mode verifies the kernel against
/// it.
struct Schema {
  /// The index of an output, and the index of the operand whose memory it may share.
  struct Alias {
    std::size_t output;
    std::size_t operand;
  };
  /// The operands that the kernel overwrites. Other readers still see the old value, since the
  /// kernel gets a copy if needed.
  std::vector<std::size_t> mutates = {};
  /// Outputs that may lie in an operand's memory. If that operand is mutated, the output is the
  /// operand's new value. If not, the kernel may point the output's view into the operand.
  std::vector<Alias> aliases = {};
  /// The operands whose elements the kernel never reads. Their views have no data.
  std::vector<std::size_t> shape_only = {};
};

/// All that gradcut knows about one op. Built-in and custom ops are defined alike.
struct OpDef {
  static constexpr std::size_t any_number = std::numeric_limits<std::size_t>::max();

  std::string name = {};
  std::string summary = {};
  std::size_t min_operands = 1;
  /// The most operands, which is never taken as less than `min_operands`. A variadic op has
  /// `any_number`.
  std::size_t max_operands = 0;
  /// The names of the op's attributes, all of which are required.
  std::vector<std::string> attributes = {};
  /// Shape and dtype inference: gives the outputs' types, or throws an Error. It runs again once
  /// symbolic dims have numbers.
  std::function<std::vector<Type>(const OpSignature&)> type = {};
  /// The kernel, which runs on the host. It must be a pure function of its call, and safe to run on
  /// many threads.
  std::function<void(KernelCall&)> kernel = {};
  /// Emits a gradient for each input; an undefined Value counts as zeros. A gradient that was
  /// broadcast beyond its input's shape is summed back for you.
  std::function<std::vector<Value>(const GradientCall&)> gradient = {};
  /// If true, no gradient flows through the op. An op with neither this nor a gradient rule cannot
  /// be differentiated.
  bool stops_gradient = false;
  /// Declares what the kernel mutates and aliases. By default it only reads its operands.
  std::function<Schema(const Attributes&, std::size_t operands)> schema = {};
  /// The number of arithmetic operations in one run, which steers recomputation and threading.
  std::function<double(const OpSignature&)> cost = {};
  /// Bytes of scratch memory that the kernel needs.
  std::function<std::size_t(const OpSignature&)> workspace = {};
};

/// Makes a custom op known, for the life of the process, to `apply` and to `load`.
void register_op(OpDef def);

/// Returns the definition of an op, and throws if there is none of this name.
const OpDef& find_op(std::string_view name);

/// The names of all ops, sorted.
std::vector<std::string> op_names();

}  // namespace gradcut
#pragma GCC visibility pop
