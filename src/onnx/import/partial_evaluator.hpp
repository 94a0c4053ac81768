// Partial evaluation: finds a value's elements before the program is called. Exporters compute
// shapes with ordinary tensor ops, which are imported like any others. The evaluator recovers
// symbolic formulas from those ops.
#pragma once

#include <map>
#include <optional>

#include "ir/graph.hpp"

namespace gradcut::onnx {

class PartialEvaluator {
 public:
  PartialEvaluator(Program& program, const std::map<std::string, Tensor>& examples)
      : graph_(ir::Graph::of(program)), examples_(examples) {}

  /// The elements in row-major order as dims, if they follow from constants and shapes alone.
  std::optional<Shape> formulas(const Value& value);
  /// The elements as dims: from `formulas` if possible, and otherwise computed by `tensor`.
  Shape dims(const Value& value);
  /// Computes the value. Each input that it reads must have an example, and is fixed to that
  /// example.
  Tensor tensor(const Value& value);

 private:
  /// A dim divided by a positive integer, since floats take part in some formulas.
  struct Fraction {
    Dim top = Dim::unknown();
    std::int64_t bottom = 1;
  };
  using Elements = std::vector<Fraction>;

  const std::optional<Elements>& elements(ir::ValueId id);
  std::optional<Elements> evaluate(const ir::Node& node) const;
  std::optional<Elements> moved(const ir::Node& node) const;
  std::optional<Elements> mapped(const ir::Node& node) const;
  static Fraction compute(ir::OpId op, const Elements& in, DType dtype);
  const Elements& operand(const ir::Node& node, std::size_t index) const;
  /// Returns the value as a tensor if its formulas are plain numbers, and else an undefined tensor.
  Tensor from_formulas(const Value& value);
  Tensor argument(ir::Source& source, bool is_read, const Value& wanted);

  ir::Graph& graph_;
  const std::map<std::string, Tensor>& examples_;
  std::map<ir::ValueId, std::optional<Elements>> known_;
};

}  // namespace gradcut::onnx
