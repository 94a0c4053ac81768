// Makes dynamic a batch size that an exporter has baked in. The size may hide in any constant, so
// there are two strategies. If the batch stays a separate dim in every value, the numbers that
// stand for it in shapes are replaced. Otherwise the graph is left as it is, and runs once for each
// chunk of that size.
#pragma once

#include <functional>

#include <set>
#include "ir/graph.hpp"

namespace gradcut::onnx {

inline constexpr const char* batch_symbol = "batch";

struct Batch {
  enum class Strategy : std::uint8_t { as_declared, replaced, in_chunks };

  /// Whether a number that the file gives for a value's dim is the baked batch size.
  bool stands_for(const Dim& number, const Dim& dim) const {
    return strategy == Strategy::replaced && number == baked && dim == Dim(batch_symbol);
  }
  /// Returns a Reshape's target, with the batch symbol in place of the baked batch size.
  Shape in_target(const Shape& from, Shape target) const;
  /// Throws if an op merges, splits, indexes or fixes the batch dim. Only the ops of `mixers` may
  /// work along that dim, unless the file left it symbolic.
  void require_apart(const Program& program) const;

  Strategy strategy = Strategy::as_declared;
  std::int64_t baked = 1;
  bool was_symbolic = false;
  /// The origins of the nodes that are meant to work on a whole batch: batch norms and losses.
  std::set<std::shared_ptr<const ir::Origin>> mixers = {};
};

/// Runs `body` on each chunk of the inputs, and joins its results along their first dims.
Values in_chunks(const Values& inputs, std::int64_t chunk,
                 const std::function<Values(const Values&)>& body);

}  // namespace gradcut::onnx
