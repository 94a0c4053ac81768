// The builder: Program and Value as users see them.
#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/dims.hpp"
#include "base/storage.hpp"
#include "ir/graph.hpp"
#include "ir/rewrite.hpp"

namespace gradcut {

using ir::Graph;
using ir::Source;
using ir::ValueId;

namespace {

std::size_t source_index(const Graph& graph, const std::string& name, bool state_only) {
  const std::uint32_t index = graph.values[graph.require(name)].source;
  if (index == ir::none || (state_only && !graph.sources[index].is_state())) {
    fail("{} is not {}", printable(name),
         state_only ? "a parameter or buffer" : "an input or parameter");
  }
  return index;
}

template <class Wanted>
std::vector<Value> sources_where(const Graph& graph, const Wanted& wanted) {
  std::vector<Value> values;
  for (const Source& source : graph.sources) {
    if (wanted(source)) values.push_back(graph.handle(source.value));
  }
  return values;
}

Value add_state(Graph& graph, const std::string& name, const Tensor& initial, Source::Role role) {
  if (!initial.defined()) fail("cannot declare {} with an undefined tensor", printable(name));
  return graph.handle(graph.add_source(name, {initial.dtype(), to_shape(initial.sizes())},
                                       {.role = role, .tensor = initial}));
}

template <class T>
void record_nest(ir::Nests& nests, const std::string& name, const Tree<T>& tree) {
  if (tree.is_leaf()) return;
  if (name.empty() || nests.contains(name)) {
    fail("the name {} is empty or is taken by another nest", printable(name));
  }
  nests[name] =
      tree.template transform<ir::Leaf>(name, [](const auto&, const auto&) { return ir::Leaf{}; });
}

bool is_result(const Graph& graph, ValueId id) {
  return std::ranges::count(graph.results, id, &ir::Result::value) > 0;
}

}  // namespace

std::string Value::name() const { return Graph::of(*this).name(id_); }
Type Value::type() const { return Graph::of(*this).type(id_); }
DType Value::dtype() const { return Graph::of(*this).type(id_).dtype; }
Shape Value::shape() const { return Graph::of(*this).type(id_).shape; }
std::size_t Value::rank() const { return Graph::of(*this).type(id_).shape.size(); }

Dim Value::dim(std::int64_t axis) const {
  return Graph::of(*this).type(id_).shape[resolve_axis(axis, rank())];
}

Tensor Value::known() const {
  const Tensor* tensor = Graph::of(*this).constant(id_);
  return tensor == nullptr ? Tensor() : tensor->clone();
}

Value Value::named(const std::string& name) const {
  Graph& graph = Graph::of(*this);
  return graph.handle(graph.expose(id_, name));
}

Program::Program() : graph_(std::make_shared<Graph>()) {}
Program::Program(const Program& other) : graph_(std::make_shared<Graph>(Graph::of(other))) {
  graph_->builder.module.clear();
  graph_->builder.scope = ir::none;
  graph_->builder.caller.clear();
  graph_->builder.region = 0;
  graph_->builder.origin = nullptr;
}
Program& Program::operator=(const Program& other) { return *this = Program(other); }
Program::Program(Program&& other) noexcept = default;
Program& Program::operator=(Program&& other) noexcept = default;
Program::~Program() = default;

Value Program::input(const std::string& name, DType dtype, const Shape& shape) {
  Graph& graph = Graph::of(*this);
  return graph.handle(graph.add_source(name, {dtype, shape}, {}));
}

Tree<Value> Program::input(const std::string& name, const Tree<Type>& types) {
  record_nest(Graph::of(*this).input_nests, name, types);
  return types.transform<Value>(name, [&](const std::string& path, const Type& type) {
    return input(path, type.dtype, type.shape);
  });
}

Value Program::parameter(const std::string& name, const Tensor& initial) {
  return add_state(Graph::of(*this), name, initial, Source::Role::parameter);
}

Value Program::parameter(const std::string& name, DType dtype, const Sizes& sizes) {
  Graph& graph = Graph::of(*this);
  return graph.handle(
      graph.add_source(name, {dtype, to_shape(sizes)}, {.role = Source::Role::parameter}));
}

Value Program::buffer(const std::string& name, const Tensor& initial) {
  return add_state(Graph::of(*this), name, initial, Source::Role::buffer);
}

Value Program::constant(const Tensor& tensor) {
  Graph& graph = Graph::of(*this);
  return graph.handle(graph.emit(op::constant, {}, {.value = tensor.clone()})[0]);
}

void Program::output(const std::string& name, const Value& value) {
  Graph& graph = Graph::of(*this);
  const ValueId id = graph.id(value);
  graph.require_defined(id);
  if (graph.values[id].named && graph.name(id) == name && is_result(graph, id)) {
    fail("the program already has an output named {}", printable(name));
  }
  graph.results.push_back({graph.expose(id, name)});
}

void Program::output(const std::string& name, const Tree<Value>& values) {
  record_nest(Graph::of(*this).output_nests, name, values);
  values.transform<ir::Leaf>(name, [&](const std::string& path, const Value& value) {
    if (value.defined()) output(path, value);
    return ir::Leaf{};
  });
}

void Program::clear_outputs() {
  Graph& graph = Graph::of(*this);
  if (graph.part != Part::plain) fail("only a plain program can have its outputs cleared");
  // The outputs' names become free, so that new outputs can take them.
  for (const ir::Result& result : graph.results) {
    graph.values[result.value].named = graph.values[result.value].source != ir::none;
  }
  graph.results.clear();
  graph.output_nests.clear();
}

void Program::update(const Value& state, const Value& next) {
  Graph& graph = Graph::of(*this);
  const ir::Update update{graph.id(state), graph.id(next)};
  source_index(graph, state.name(), true);
  if (!maybe_equal(state.type(), next.type())) {
    fail("cannot update {} {} with {} {}", printable(state.name()), to_string(state.type()),
         printable(next.name()), to_string(next.type()));
  }
  graph.require_defined(update.next);
  ir::Update* const earlier = graph.updates.find(update.state);
  if (earlier == nullptr) {
    graph.updates.push_back(update);
    return;
  }
  const std::uint32_t maker = graph.values[earlier->next].node;
  if (maker == ir::none || update.next == earlier->next ||
      !ir::ancestors(graph, {update.next})[maker]) {
    fail("{} is updated already", printable(state.name()));
  }
  *earlier = update;
}

Value Program::updated(const Value& state) const {
  const Graph& graph = Graph::of(*this);
  const ir::Update* const found = graph.updates.find(graph.id(state));
  return found == nullptr ? state : graph.handle(found->next);
}

void Program::freeze(const std::string& name, bool frozen) {
  Graph& graph = Graph::of(*this);
  graph.sources[source_index(graph, name, false)].frozen = frozen;
}

bool Program::is_frozen(const std::string& name) const {
  const Graph& graph = Graph::of(*this);
  return graph.sources[source_index(graph, name, false)].frozen;
}

void Program::bound(const std::string& symbol, std::int64_t min, std::int64_t max) {
  Graph& graph = Graph::of(*this);
  if (min < 0 || max < min)
    fail("{} to {} is no range for the dim {}", min, max, printable(symbol));
  std::set<std::string> symbols;
  for (const Source& source : graph.sources) {
    for (const Dim& dim : graph.type(source.value).shape) collect_symbols(dim, symbols);
  }
  if (!symbols.contains(symbol)) {
    fail("no input has the dim {}{}", printable(symbol),
         suggestion(symbol, {symbols.begin(), symbols.end()}));
  }
  graph.bounds[symbol] = {min, max};
}

void Program::keep(const std::string& name, Keep keep) {
  Graph& graph = Graph::of(*this);
  graph.values[graph.require(name)].keep = keep;
}

Part Program::part() const { return Graph::of(*this).part; }

bool Program::has_value(const std::string& name) const {
  return Graph::of(*this).find(name) != ir::none;
}

Value Program::value(const std::string& name) const {
  const Graph& graph = Graph::of(*this);
  return graph.handle(graph.require(name));
}

std::vector<Value> Program::inputs() const {
  return sources_where(Graph::of(*this), [](const Source& source) { return !source.is_state(); });
}

std::vector<Value> Program::parameters() const {
  return sources_where(Graph::of(*this),
                       [](const Source& source) { return source.role == Source::Role::parameter; });
}

std::vector<Value> Program::buffers() const {
  return sources_where(Graph::of(*this),
                       [](const Source& source) { return source.role == Source::Role::buffer; });
}

std::vector<Value> Program::outputs() const {
  const Graph& graph = Graph::of(*this);
  std::vector<Value> values;
  values.reserve(graph.results.size());
  for (const ir::Result& result : graph.results) values.push_back(graph.handle(result.value));
  return values;
}

Value Program::gradient_of(const std::string& name) const {
  const Graph& graph = Graph::of(*this);
  const auto found = std::ranges::find(graph.results, name, &ir::Result::of);
  return name.empty() || found == graph.results.end() ? Value() : graph.handle(found->value);
}

std::vector<Op> Program::ops() const {
  const Graph& graph = Graph::of(*this);
  std::vector<Op> ops;
  ops.reserve(graph.nodes.size());
  for (const ir::Node& node : graph.nodes) {
    // A rewrite that is under way has taken some nodes out.
    if (!node.outputs.empty()) ops.push_back(ir::to_op(graph, node));
  }
  return ops;
}

Tensor Program::state(const std::string& name) const {
  const Graph& graph = Graph::of(*this);
  return graph.sources[source_index(graph, name, true)].tensor;
}

void Program::set_state(const std::string& name, const Tensor& tensor) {
  Graph& graph = Graph::of(*this);
  Source& source = graph.sources[source_index(graph, name, true)];
  const Type& type = graph.type(source.value);
  if (!tensor.defined() || type != Type{tensor.dtype(), to_shape(tensor.sizes())}) {
    fail("{} must be {}, but got {}", printable(name), to_string(type), type_text(tensor));
  }
  source.tensor = tensor;
}

const std::map<std::string, std::string>& Program::metadata() const {
  return Graph::of(*this).metadata;
}

void Program::set_metadata(const std::string& key, const std::string& text) {
  std::map<std::string, std::string>& metadata = Graph::of(*this).metadata;
  if (text.empty()) {
    metadata.erase(key);
  } else {
    metadata[key] = text;
  }
}

}  // namespace gradcut
