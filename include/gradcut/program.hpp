#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gradcut/attributes.hpp"
#include "gradcut/tensor.hpp"
#include "gradcut/tree.hpp"
#include "gradcut/type.hpp"
#include "gradcut/value.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// A description of one op of a program.
struct Op {
  std::string name;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  Attributes attributes;
  std::string module;    ///< as in `encoder.fc1`
  std::string location;  ///< as in `model.cpp:41`
};

/// What a program is: as written, with backward ops appended, or one half of a split.
enum class Part : std::uint8_t { plain, joint, forward, backward };

/// Whether backward gets a forward value from the tape or computes it again.
enum class Keep : std::uint8_t { automatic, save, recompute };

/// A graph of ops over named values, each defined once.
/// A copy has its own graph and shares the tensors of its parameters and buffers.
class Program {
 public:
  Program();
  Program(const Program& other);
  Program& operator=(const Program& other);
  Program(Program&& other) noexcept;
  Program& operator=(Program&& other) noexcept;
  ~Program();

  /// Declares an input, which each call supplies. A floating-point input gets a gradient unless it
  /// is frozen.
  Value input(const std::string& name, DType dtype, const Shape& shape);
  /// Declares one input for each leaf, named by its path: `batch.images`, `states.0`.
  Tree<Value> input(const std::string& name, const Tree<Type>& types);
  /// Declares state that is trained.
  Value parameter(const std::string& name, const Tensor& initial);
  /// Declares a parameter whose tensor is set later.
  Value parameter(const std::string& name, DType dtype, const Sizes& sizes);
  /// Declares state that is not trained, such as running statistics.
  Value buffer(const std::string& name, const Tensor& initial);
  /// A value fixed to a copy of `tensor`.
  Value constant(const Tensor& tensor);

  /// Declares an output, which each call returns.
  void output(const std::string& name, const Value& value);
  void output(const std::string& name, const Tree<Value>& values);
  /// Forgets the outputs, so that others can be declared. Their values stay.
  void clear_outputs();
  /// Writes `next` to a parameter or buffer when a call ends. Within a call, ops see the old
  /// value. A later update replaces an earlier one only if it builds on `updated(state)`.
  void update(const Value& state, const Value& next);

  /// The value that a parameter or buffer will hold when a call ends: its update, or else itself.
  Value updated(const Value& state) const;
  /// Stops an input or parameter from getting a gradient, or lets it get one again.
  void freeze(const std::string& name, bool frozen = true);
  /// Refuses calls in which a symbolic dim is less than `min` or more than `max`.
  void bound(const std::string& symbol, std::int64_t min, std::int64_t max);
  /// Overrules the save policy for one value.
  void keep(const std::string& name, Keep keep);

  Part part() const;
  /// Whether the program has a value of this name. `value` throws if it has none.
  bool has_value(const std::string& name) const;
  Value value(const std::string& name) const;
  /// All that a call supplies, in order. In a joint program the seeds come last.
  std::vector<Value> inputs() const;
  /// All that a call returns, in order. In a joint program the gradients come last.
  std::vector<Value> outputs() const;
  std::vector<Value> parameters() const;
  std::vector<Value> buffers() const;
  bool is_frozen(const std::string& name) const;
  /// In a joint program or a backward half, the gradient of an input or parameter, if it has one.
  Value gradient_of(const std::string& name) const;
  /// The ops, in an order in which they can run.
  std::vector<Op> ops() const;

  /// The tensor of a parameter or buffer; undefined if it has not been set.
  Tensor state(const std::string& name) const;
  void set_state(const std::string& name, const Tensor& tensor);

  /// Texts by key, such as a licence or the names of classes. They are saved with the program, in
  /// JSON and as an ONNX file's metadata. Keys that start with `gradcut.` are the library's.
  const std::map<std::string, std::string>& metadata() const;
  /// An empty text removes the key.
  void set_metadata(const std::string& key, const std::string& text);

 private:
  friend class ir::Graph;
  friend class ProgramScope;
  explicit Program(std::shared_ptr<ir::Graph> graph) : graph_(std::move(graph)) {}

  std::shared_ptr<ir::Graph> graph_;
};

/// While a ProgramScope lives, its program is this thread's current one: ops that have no Value
/// among their operands go there. `trace`, the call of a module and the body of a loop each open
/// one.
class ProgramScope {
 public:
  explicit ProgramScope(Program& program);
  /// Makes current the program that the value belongs to.
  explicit ProgramScope(const Value& value);
  ProgramScope(const ProgramScope&) = delete;
  ProgramScope& operator=(const ProgramScope&) = delete;
  ~ProgramScope();

 private:
  Program program_;
  Program* outer_;
};

/// Returns this thread's current program, and throws outside any ProgramScope.
Program& current_program();

/// While a ModuleScope lives, new ops record `name` as the last part of their module path. A second
/// scope of the same path is recorded as `name@1`.
class ModuleScope {
 public:
  /// With `caller`, new ops record that line, or the line that an enclosing scope was given,
  /// instead of their own: a library's layer should point to its user's code.
  ModuleScope(Program& program, const std::string& name,
              const std::source_location* caller = nullptr);
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;
  ~ModuleScope();

 private:
  std::shared_ptr<ir::Graph> graph_;
  std::string outer_caller_;
};

/// Activation checkpointing: while a RecomputeRegion lives, new ops form a region whose inner
/// values backward computes again.
class RecomputeRegion {
 public:
  explicit RecomputeRegion(Program& program);
  RecomputeRegion(const RecomputeRegion&) = delete;
  RecomputeRegion& operator=(const RecomputeRegion&) = delete;
  ~RecomputeRegion();

 private:
  std::shared_ptr<ir::Graph> graph_;
  std::uint32_t outer_;
};

/// Checks names, order, types and the interface. Throws an error that shows the ops near a fault.
void verify(const Program& program);

/// The program as text. The same program always gives the same text.
std::string to_string(const Program& program);

}  // namespace gradcut
#pragma GCC visibility pop
