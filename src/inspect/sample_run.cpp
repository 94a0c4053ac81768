#include "inspect/sample_run.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "gradcut/function.hpp"
#include "gradcut/random.hpp"
#include "ops/control.hpp"
#include "passes/specialise.hpp"

namespace gradcut::inspect {

using ir::Graph;

SampleRun SampleRun::of(Program program, const std::vector<Tensor>& inputs) {
  Graph& graph = Graph::of(program);
  graph.updates.clear();
  std::vector<Sizes> sizes;
  sizes.reserve(inputs.size());
  for (const Tensor& input : inputs) sizes.push_back(input.sizes());
  passes::specialise(graph, sizes);
  Random random(2);
  std::vector<Tensor> all;
  auto next = inputs.begin();
  for (ir::Source& source : graph.sources) {
    const Type& type = graph.type(source.value);
    if (source.is_state() && !source.tensor.defined())
      fail("the parameter {} has no tensor yet", printable(graph.name(source.value)));
    if (source.is_state()) {
      all.push_back(source.tensor);
    } else {
      all.push_back(next != inputs.end() ? *next++
                                         : random.normal(to_sizes(type.shape)).to(type.dtype));
    }
    source = {.value = source.value,
              .frozen = source.frozen || source.role == ir::Source::Role::buffer};
  }
  for (ir::Result& result : graph.results) result = {result.value};
  graph.part = Part::plain;
  graph.input_nests = graph.output_nests = {};
  return {std::move(program), std::move(all)};
}

std::vector<Tensor> SampleRun::run(const Options& options) const {
  Options seeded = options;
  if (seeded.seed == automatic_seed) seeded.seed = 0;  // so that all runs draw the same numbers
  const Function function(program, seeded);
  const Results results = function.run(inputs);
  function.synchronise();
  return {results.begin(), results.end()};
}

Recording::Recording(const SampleRun& sample, Device device)
    : graph_(Graph::of(sample.program)), values_(graph_.values.size()) {
  SampleRun all = sample;
  std::vector<ir::Result>& results = Graph::of(all.program).results;
  results.clear();
  for (const ir::Node& node : graph_.nodes) {
    for (const ir::ValueId output : node.outputs) {
      if (!ops::is_stack(graph_, output)) results.push_back({output});
    }
  }
  const std::vector<Tensor> tensors = all.run(plain_options(device));
  for (std::size_t i = 0; i < results.size(); ++i)
    values_[results[i].value] = tensors[i].to(Device());
  for (std::size_t i = 0; i < graph_.sources.size(); ++i)
    values_[graph_.sources[i].value] = sample.inputs[i];
}

std::vector<Tensor> Recording::outputs() const {
  std::vector<Tensor> tensors;
  tensors.reserve(graph_.results.size());
  for (const ir::Result& result : graph_.results) tensors.push_back(values_[result.value]);
  return tensors;
}

std::vector<Tensor> Recording::results_of(const ir::Node& node) const {
  std::vector<Tensor> tensors;
  tensors.reserve(node.outputs.size());
  for (const ir::ValueId output : node.outputs) tensors.push_back(values_[output]);
  return tensors;
}

std::optional<SampleRun> Recording::alone(const ir::Node& node) const {
  const auto is_missing = [&](ir::ValueId id) { return !values_[id].defined(); };
  if (node.op->kind == ir::OpKind::given || std::ranges::any_of(node.inputs, is_missing) ||
      std::ranges::any_of(node.outputs, is_missing))
    return std::nullopt;
  SampleRun sample;
  Graph& own = Graph::of(sample.program);
  own.counters = graph_.counters;
  ir::Node copy = node;
  for (ir::ValueId& input : copy.inputs) {
    sample.inputs.push_back(values_[input]);
    // A constant is not varied: it may be an exponent that must stay whole.
    input = own.add_source(own.free_name(graph_.name(input)), graph_.type(input),
                           {.frozen = graph_.constant(input) != nullptr});
  }
  for (ir::ValueId& output : copy.outputs) {
    output = own.add_value(own.free_name(graph_.name(output)), graph_.type(output));
    own.results.push_back({output});
  }
  own.append(std::move(copy));
  return sample;
}

Options plain_options(Device device) {
  return {.device = device,
          .without = fast_paths(),
          .passes = Passes::none(),
          .cuda = {.host_ops = true}};
}

}  // namespace gradcut::inspect
