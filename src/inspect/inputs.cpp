// Chooses the sizes of a Subject's inputs, and makes up the inputs that it does not give.
#include <algorithm>

#include "base/dims.hpp"
#include "base/dtypes.hpp"
#include "base/fail.hpp"
#include "gradcut/random.hpp"
#include "inspect/subject.hpp"
#include "inspect/views.hpp"

namespace gradcut::inspect {
namespace {

using ir::Graph;
using ir::Source;

/// The default size of a symbolic dim. It is small, since checks are slow, but an image must
/// survive being halved a few times.
std::int64_t usual_size(std::size_t axis, std::size_t rank) {
  if (axis == 0) return 2;
  return rank >= 4 && axis >= 2 ? 64 : 16;
}

class Inputs {
 public:
  explicit Inputs(const Subject& subject) : graph_(Graph::of(subject.program)) {
    std::vector<std::string> names;
    std::set<std::string> symbols;
    for (Source source : graph_.sources) {
      if (source.is_state()) continue;
      names.push_back(graph_.name(source.value));
      if (subject.inputs.contains(names.back())) source.tensor = subject.inputs.at(names.back());
      for (const Dim& dim : graph_.type(source.value).shape) collect_symbols(dim, symbols);
      sources_.push_back(std::move(source));
    }
    for (const auto& entry : subject.inputs) {
      if (std::ranges::count(names, entry.first) == 0)
        fail("there is no input named {}{}", printable(entry.first),
             suggestion(entry.first, names));
    }
    for (const auto& [symbol, size] : subject.dims) {
      if (!symbols.contains(symbol))
        fail("no input has the dim {}{}", printable(symbol),
             suggestion(symbol, {symbols.begin(), symbols.end()}));
      if (size < 0) fail("the dim {} cannot be {}", printable(symbol), size);
      bindings_.emplace(symbol, size);
    }
    for (const Source& source : sources_) {
      const Shape& shape = graph_.type(source.value).shape;
      for (std::size_t axis = 0; axis < std::min(shape.size(), source.tensor.rank()); ++axis) {
        if (const auto symbol = as_symbol(shape[axis]))
          bindings_.emplace(*symbol, source.tensor.sizes()[axis]);
      }
    }
    for (const Source& source : sources_)
      sizes.push_back(source.tensor.defined() ? source.tensor.sizes() : settle(source.value));
  }

  std::vector<Tensor> tensors() const {
    const std::vector<Use> uses = find_uses();
    Random random(1);
    std::vector<Tensor> all;
    all.reserve(sources_.size());
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      const Source& source = sources_[i];
      all.push_back(source.tensor.defined()
                        ? source.tensor
                        : made_up(source.value, sizes[i], uses[source.value], random));
    }
    return all;
  }

  std::vector<Sizes> sizes;
  Dims assumed;

 private:
  struct Use {
    /// Set if the value indexes a dim of this size.
    std::optional<std::int64_t> limit;
    bool must_be_positive = false;
  };

  Sizes settle(ir::ValueId input) {
    const Shape& shape = graph_.type(input).shape;
    Sizes own;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t usual = usual_size(axis, shape.size());
      std::set<std::string> symbols;
      collect_symbols(shape[axis], symbols);
      for (const std::string& symbol : symbols) {
        const auto bounds = graph_.bounds.find(symbol);
        const std::int64_t size = bounds == graph_.bounds.end()
                                      ? usual
                                      : std::clamp(usual, bounds->second.min, bounds->second.max);
        if (bindings_.emplace(symbol, size).second) assumed[symbol] = size;
      }
      const Dim dim = substitute(shape[axis], bindings_);
      own.push_back(dim.is_static() ? dim.size() : usual);
    }
    return own;
  }

  /// Finds the constraints that readers put on each value, and propagates them back through the ops
  /// that keep its elements.
  std::vector<Use> find_uses() const {
    std::vector<Use> uses(graph_.values.size());
    const auto limit = [&](ir::ValueId id, const Dim& dim) {
      if (const Dim size = substitute(dim, bindings_); size.is_static())
        uses[id].limit = std::min(uses[id].limit.value_or(size.size()), size.size());
    };
    for (std::size_t index = graph_.nodes.size(); index-- > 0;) {
      const ir::Node& node = graph_.nodes[index];
      if (node.is(op::gather, op::take_along_axis, op::scatter, op::index_add)) {
        limit(node.inputs[1], graph_.handle(node.inputs[0]).dim(node.get<attr::Axis>().axis));
      } else if (node.is(op::cross_entropy)) {
        limit(node.inputs[1], graph_.type(node.inputs[0]).shape.back());
      } else if (node.is(op::log, op::sqrt, op::log1p, op::pow)) {
        uses[node.inputs[0]].must_be_positive = true;
      } else if (is_view(node) || node.is(op::cast, op::where)) {
        const ir::ValueId operand = node.is(op::where) ? node.inputs[2] : node.inputs[0];
        if (const auto size = uses[node.outputs[0]].limit) limit(operand, *size);
        uses[operand].must_be_positive |= uses[node.outputs[0]].must_be_positive;
      }
    }
    return uses;
  }

  Tensor made_up(ir::ValueId input, const Sizes& own, const Use& use, Random& random) const {
    const DType dtype = graph_.type(input).dtype;
    if (use.limit) {
      const double most = std::min(static_cast<double>(*use.limit), range_of(dtype).second);
      return random.integers(own, 0, std::max<std::int64_t>(static_cast<std::int64_t>(most), 1))
          .to(dtype);
    }
    // For a mask, a count, a length or an index, 1 is the safest value.
    if (!is_float(dtype) || graph_.name(input).find("mask") != std::string::npos)
      return ones(own, dtype);
    return (use.must_be_positive ? random.uniform(own, 0.5, 1.5) : random.normal(own)).to(dtype);
  }

  const Graph& graph_;
  std::vector<Source> sources_;
  Bindings bindings_;
};

}  // namespace

std::vector<Sizes> input_sizes(const Subject& subject) { return Inputs(subject).sizes; }
Dims assumed_dims(const Subject& subject) { return Inputs(subject).assumed; }
std::vector<Tensor> plausible_inputs(const Subject& subject) { return Inputs(subject).tensors(); }

}  // namespace gradcut::inspect
