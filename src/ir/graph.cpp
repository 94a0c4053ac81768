#include "ir/graph.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/dims.hpp"
#include "base/fail.hpp"
#include "gradcut/detail/location.hpp"

namespace gradcut {
namespace {
std::atomic<std::string (*)()> location_source = nullptr;
}

void detail::set_location_source(std::string (*source)()) { location_source = source; }

}  // namespace gradcut

namespace gradcut::ir {
namespace {

void check_form(const Node& node) {
  const OpRecord& op = *node.op;
  const std::size_t most = std::max(op.min_operands, op.max_operands);
  if (node.inputs.size() < op.min_operands || node.inputs.size() > most) {
    const bool too_few = node.inputs.size() < op.min_operands;
    const char* const bound = too_few ? "at least " : "at most ";
    fail("it takes {}{}, not {}", most == op.min_operands ? "" : bound,
         counted(too_few ? op.min_operands : most, "operand"), node.inputs.size());
  }
  for (const auto& [name, attribute] : node.attributes) {
    if (name != in_place_attribute && std::ranges::count(op.attributes, name) == 0) {
      fail("it has no attribute {}{}", printable(name), suggestion(name, op.attributes));
    }
  }
  for (const std::string& name : op.attributes) {
    if (node.attributes.find(name) == nullptr) fail("the attribute {} is missing", name);
  }
  if (op.check_attributes != nullptr) op.check_attributes(node.attributes);
}

void check_schema(const Graph& graph, const Node& node, const std::vector<Type>& outputs) {
  const Schema schema = node.schema();
  const auto check_operand = [&](std::size_t operand) {
    if (operand >= node.inputs.size()) fail("its schema names operand {}, which it lacks", operand);
  };
  std::ranges::for_each(schema.shape_only, check_operand);
  for (const std::size_t operand : schema.mutates) {
    check_operand(operand);
    if (!node.reads(operand)) fail("its schema has operand {} as mutated and shape-only", operand);
  }
  for (const auto [output, operand] : schema.aliases) {
    check_operand(operand);
    if (output >= outputs.size()) fail("its schema names output {}, which it lacks", output);
    if (std::ranges::count(schema.mutates, operand) > 0 &&
        !maybe_equal(outputs[output], graph.type(node.inputs[operand]))) {
      fail("output {} is {}, so it cannot be the new value of {}", output,
           to_string(outputs[output]), graph.signature(node).describe(operand));
    }
  }
}

}  // namespace

void check_type(const Type& type) {
  if (type.shape.size() > max_rank) {
    fail("{} has more than {} dims", to_string(type), max_rank);
  }
  Sizes known;
  for (const Dim& dim : type.shape) known.push_back(dim.is_static() ? dim.size() : 1);
  if (std::ranges::any_of(known, [](std::int64_t size) { return size < 0; })) {
    fail("{} has a negative dim", to_string(type));
  }
  known.count();
}

std::string location_text(const std::source_location& where) {
  if (const auto source = location_source.load()) {
    if (std::string text = source(); !text.empty()) return text;
  }
  const std::string_view path = where.file_name();
  return fmt::format("{}:{}", path.substr(path.find_last_of("/\\") + 1), where.line());
}

bool Node::reads(std::size_t operand) const {
  return !op->schema || std::ranges::count(schema().shape_only, operand) == 0;
}

bool Node::may_overwrite(std::size_t output, std::size_t operand) const {
  return op->overwrites ? op->overwrites(attributes, output, operand)
                        : op->kind == OpKind::elementwise;
}

const Graph& Graph::of(const Program& program) {
  if (program.graph_ == nullptr) fail("the program has been moved from");
  return *program.graph_;
}

Graph& Graph::of(Program& program) { return const_cast<Graph&>(of(std::as_const(program))); }

Graph& Graph::of(const Value& value) {
  if (!value.defined()) fail("the value is undefined");
  return *value.graph_;
}

Value Graph::handle(ValueId id) const {
  return {std::const_pointer_cast<Graph>(shared_from_this()), id};
}

std::vector<Value> Graph::handles(const std::vector<ValueId>& ids) const {
  std::vector<Value> result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back(handle(id));
  return result;
}

ValueId Graph::id(const Value& value) const {
  if (&of(value) != this) {
    fail("the value {} belongs to another program; a copy of a program has values of its own",
         printable(of(value).name(value.id_)));
  }
  return value.id_;
}

std::vector<ValueId> Graph::ids(const std::vector<Value>& handles) const {
  std::vector<ValueId> result;
  result.reserve(handles.size());
  for (const Value& value : handles) result.push_back(id(value));
  return result;
}

void Graph::require_defined(ValueId id) const {
  if (is_defined(id)) return;
  fail("{} no longer exists: a value that is made in a branch or a loop must be returned from it",
       printable(name(id)));
}

const Tensor* Graph::constant(ValueId id) const {
  const Node* node = producer(id);
  return node != nullptr && node->is(op::constant) ? &node->get<attr::Constant>().value : nullptr;
}

ValueId Graph::holder_of(const std::string& name) const {
  return by_name_.find(name, [&](ValueId id) -> const std::string& { return values[id].name; })
      .value_or(none);
}

ValueId Graph::find(const std::string& name) const {
  const ValueId holder = holder_of(name);
  return holder != none && is_defined(holder) ? holder : none;
}

ValueId Graph::require(const std::string& name) const {
  if (const ValueId id = find(name); id != none) return id;
  std::vector<std::string> known;
  for (ValueId id = 0; id < values.size(); ++id) {
    if (is_defined(id)) known.push_back(values[id].name);
  }
  fail("the program has no value named {}{}", printable(name), suggestion(name, known));
}

std::string Graph::free_name(const std::string& wanted) {
  std::string name = wanted;
  while (holder_of(name) != none) name = fmt::format("{}_{}", wanted, ++suffixes_[wanted]);
  return name;
}

void Graph::claim(const std::string& name, ValueId id) {
  if (name.empty()) fail("the name of a value cannot be empty");
  // The name's holder is renamed if its name was generated or it has been removed.
  if (const ValueId holder = holder_of(name); holder != none) {
    if (values[holder].named && is_defined(holder)) {
      fail("the program already has a value named {}", printable(name));
    }
    values[holder].name = free_name(name);
    by_name_.add(values[holder].name, holder);
  }
  by_name_.add(name, id);
}

void Graph::rename(ValueId id, const std::string& name) {
  if (values[id].name != name) claim(name, id);
  values[id].name = name;
  values[id].named = true;
}

void Graph::swap_names(ValueId a, ValueId b) {
  std::swap(values[a].name, values[b].name);
  std::swap(values[a].named, values[b].named);
  by_name_.add(values[a].name, a);
  by_name_.add(values[b].name, b);
}

ValueId Graph::add_value(const std::string& name, Type type) {
  if (values.size() >= builder.most_values)
    fail("the program would have more than {} values", builder.most_values);
  const auto id = static_cast<ValueId>(values.size());
  ValueInfo value{.name = name, .type = std::move(type)};  // copied first: `name` may be a value's
  claim(value.name, id);
  values.push_back(std::move(value));
  return id;
}

ValueId Graph::add_source(const std::string& name, Type type, Source source) {
  try {
    check_type(type);
  } catch (const Error& error) {
    fail("cannot declare {}: {}", printable(name), error.what());
  }
  source.value = add_value(name, std::move(type));
  attach(std::move(source));
  return sources.back().value;
}

void Graph::attach(Source source) {
  values[source.value].named = true;
  values[source.value].source = static_cast<std::uint32_t>(sources.size());
  sources.push_back(std::move(source));
}

void Graph::append(Node node) {
  for (const ValueId id : node.outputs) values[id].node = static_cast<std::uint32_t>(nodes.size());
  nodes.push_back(std::move(node));
}

std::vector<ValueId> Graph::emit(const OpRecord& op, std::vector<ValueId> inputs,
                                 Attributes attributes) {
  Node node{&op, std::move(inputs), {}, std::move(attributes), builder.origin};
  if (node.origin == nullptr) {
    node.origin = std::make_shared<const Origin>(
        Origin{builder.module, "", "", 0, builder.region, false, builder.scope});
  }
  for (Type& type : infer(node)) {
    const std::string name = free_name(op.name + "_" + std::to_string(values.size()));
    node.outputs.push_back(add_value(name, std::move(type)));
  }
  append(std::move(node));
  return nodes.back().outputs;
}

std::vector<Type> Graph::infer(const Node& node) const {
  try {
    check_form(node);
    std::vector<Type> types = node.op->type(signature(node));
    if (types.empty()) fail("its type rule gives no output");
    std::ranges::for_each(types, check_type);
    if (node.op->custom) check_schema(*this, node, types);
    return types;
  } catch (const Error& error) {
    fail("{}: {}", describe(node), error.what());
  }
}

void Graph::truncate(std::size_t first) {
  for (; nodes.size() > first; nodes.pop_back()) {
    for (const ValueId output : nodes.back().outputs) values[output].node = none;
  }
}

ValueId Graph::expose(ValueId id, const std::string& name) {
  if (const ValueId holder = find(name); holder != none && holder != id && values[holder].named) {
    fail("the program already has a value named {}", printable(name));
  }
  if (values[id].named && values[id].name != name) id = emit(op::identity, {id})[0];
  rename(id, name);
  return id;
}

OriginScope::OriginScope(Graph& graph, std::shared_ptr<const Origin> origin)
    : graph_(graph), outer_(std::exchange(graph.builder.origin, std::move(origin))) {}

OriginScope::OriginScope(Graph& graph, const std::source_location& where)
    : graph_(graph), outer_(graph.builder.origin) {
  if (outer_ != nullptr) return;
  const std::string& caller = graph.builder.caller;
  graph.builder.origin = std::make_shared<const Origin>(
      Origin{graph.builder.module, caller.empty() ? location_text(where) : caller, "", 0,
             graph.builder.region, false, graph.builder.scope});
}

OriginScope::~OriginScope() { graph_.builder.origin = std::move(outer_); }

std::string describe(const Node& node) { return describe(node.op->name, *node.origin); }

std::string describe(std::string_view op, const Origin& origin) {
  std::string text(op);
  if (!origin.gradient_of.empty()) text += " in the gradient of " + origin.gradient_of;
  if (!origin.location.empty()) text += " at " + origin.location;
  if (!origin.module.empty()) text += " (" + origin.module + ")";
  return text;
}

Op to_op(const Graph& graph, const Node& node) {
  return {node.op->name,   graph.handles(node.inputs), graph.handles(node.outputs),
          node.attributes, node.origin->module,        node.origin->location};
}

}  // namespace gradcut::ir

namespace gradcut {

const Type& OpSignature::operator[](std::size_t operand) const {
  if (operand >= size()) fail("there is no operand {} among {}", operand, size());
  return graph_->type(operands_[operand]);
}

std::string OpSignature::describe(std::size_t operand) const {
  const std::string type = to_string((*this)[operand]);
  return printable(graph_->name(operands_[operand])) + " " + type;
}

}  // namespace gradcut
