// From ops to ONNX nodes. Each file `ops_*.cpp` holds the translations of a family of ops.
#pragma once

#include <functional>

#include "base/fail.hpp"
#include "ir/graph.hpp"
#include "onnx/export/emitter.hpp"

namespace gradcut::onnx::exporting {

/// One op, as its translation sees it.
struct Step {
  const Term& operator[](std::size_t operand) const { return operands[operand]; }
  /// An operand's shape, as dims that formulas can use.
  Shape shape(std::size_t operand) const {
    return out.lengths(operands[operand], graph.type(node.inputs[operand]).shape);
  }
  /// The attribute `shape` or, for the `_like` variant of an op, the shape of the last operand.
  Shape target() const {
    return node.op->shaped_form.is_builtin() ? shape(operands.size() - 1)
                                             : get<attr::ResultShape>().shape;
  }
  const Type& result(std::size_t output = 0) const { return graph.type(node.outputs[output]); }
  template <class Struct>
  Struct get() const {
    return node.get<Struct>();
  }
  std::int64_t axis() const { return get<attr::Axis>().axis; }

  Emitter& out;
  const ir::Graph& graph;
  const ir::Node& node;
  Terms operands;
  /// The term of each value of the graph that has been translated so far.
  const Terms& terms;
};

struct Translation {
  /// The dtypes that the translation accepts. ONNX's operators lack some, so other operands are
  /// widened first, and the results are narrowed again.
  enum class Takes : std::uint8_t {
    any,
    /// Any dtype of 8 bits or more, except the 8-bit floats.
    storable,
    /// float16, float32, float64, int32, int64 and uint64.
    computable,
  };

  std::function<Terms(const Step&)> translate;
  Takes takes = Takes::computable;
};

using Translations = std::map<ir::OpId, Translation>;
void add_arithmetic(Translations& table);
void add_casts(Translations& table);
void add_shapes(Translations& table);
void add_indexing(Translations& table);
void add_reductions(Translations& table);
void add_windows(Translations& table);
void add_random(Translations& table);
void add_control(Translations& table);

/// Returns null if the op has no translation.
const Translation* find_translation(const ir::Node& node);
Term widened(const Term& x, Translation::Takes takes);

/// The name of the input that stands for the op `random_key`.
inline constexpr std::string_view random_key_name = "random_key";

/// Writes the nodes of a graph, given a term for each source, and returns one for each value.
Terms translate(const ir::Graph& graph, const Terms& sources, Emitter& out);

/// Replaces the ops that have no translation by simpler ones, in blocks too.
void lower(Program& program);

}  // namespace gradcut::onnx::exporting
