// The functions of gradcut/control.hpp. While a body runs, no CallSite is open, so that its ops
// record their own lines.

#include "gradcut/control.hpp"
#include "ops/call_site.hpp"
#include "ops/control.hpp"
#include "ops/define.hpp"

namespace gradcut {
namespace {

using ir::BlockBuilder;
using ops::CallSite;
using ops::joined;

/// The call site of a loop that is being built.
class LoopSite {
 public:
  LoopSite(ir::OpId op, const Values& operands, const std::source_location& where)
      : graph(CallSite(op, operands, where).graph()), op_(op), line_(graph.handle(0), where) {
    if (!std::ranges::all_of(operands, &Value::defined)) open().refuse("an operand is undefined");
  }

  CallSite open() const { return {op_, line_}; }

  void check_carry(const Values& carry, const Values& next) const {
    if (next.size() != carry.size() || !std::ranges::all_of(next, &Value::defined)) {
      open().refuse("it carries {}, but its body returns {}", counted(carry.size(), "value"),
                    std::ranges::count_if(next, &Value::defined));
    }
  }

  /// Emits the loop. One that draws random numbers carries a key too, so that its iterations
  /// differ. `attributes_for` gives the attributes from the body and the number of carries.
  template <class AttributesFor>
  Scanned finish(BlockBuilder& builder, Values initial, Values carry, const Values& sequences,
                 const Values& items, Scanned iteration,
                 const AttributesFor& attributes_for) const {
    const CallSite site = open();
    const auto carried = std::ssize(initial);
    const Value key = builder.key_parameter();
    if (key.defined()) {
      carry.push_back(key);
      iteration.carry.push_back(
          site.emit(op::next_key, {key}, {.stream = graph.counters.random_streams++}));
    }
    const auto [body, captured] =
        builder.finish(joined({carry, items}), joined({iteration.carry, iteration.outputs}));
    if (key.defined()) initial.push_back(site.emit(op::random_key, {}));

    const Values results =
        ops::emit_trimmed(graph, ir::record_of(op_), joined({initial, sequences, captured}),
                          attributes_for(body, std::ssize(initial)));
    return {{results.begin(), results.begin() + carried},
            {results.begin() + std::ssize(initial), results.end()}};
  }

  ir::Graph& graph;

 private:
  ir::OpId op_;
  Operand line_;
};

}  // namespace

Values cond(const Operand& predicate, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false) {
  const Value truth = CallSite("cond", predicate).value(predicate);
  if (const Tensor known = truth.known(); known.dtype() == boolean && known.count() == 1) {
    const ProgramScope scope(truth);
    return known.item() != 0 ? if_true() : if_false();
  }
  ir::Graph& graph = ir::Graph::of(truth);
  const auto build = [&](const std::function<Values()>& branch) {
    BlockBuilder builder(graph);
    return builder.finish({}, branch());
  };
  const auto [first, first_captured] = build(if_true);
  const auto [second, second_captured] = build(if_false);
  const CallSite site("cond", predicate);
  return ops::emit_trimmed(graph, op::cond, joined({{truth}, first_captured, second_captured}),
                           {.else_branch = second, .then_branch = first});
}

Value cond(const Operand& predicate, const std::function<Value()>& if_true,
           const std::function<Value()>& if_false) {
  return cond(predicate, [&] { return Values{if_true()}; }, [&] { return Values{if_false()}; })[0];
}

Values while_loop(const Values& initial, const std::function<Value(const Values&)>& condition,
                  const std::function<Values(const Values&)>& body, const WhileOptions& options,
                  std::source_location where) {
  const LoopSite loop(op::while_loop, initial, where);
  const ProgramScope scope(loop.graph.handle(0));
  const Value starts = condition(initial);
  BlockBuilder builder(loop.graph);
  const Values carry = builder.parameters_like(initial);
  const Values next = body(carry);
  loop.check_carry(carry, next);
  const Scanned iteration{joined({{condition(next)}, next})};
  Values last =
      loop.finish(
              builder, joined({{starts}, initial}),
              joined({{builder.parameter(starts.type())}, carry}), {}, {}, iteration,
              [&](const Block& block, std::int64_t carries) {
                return attr::store(attr::While{
                    .body = block, .carries = carries, .limit = options.limit.value_or(to_end)});
              })
          .carry;
  last.erase(last.begin());
  return last;
}

Scanned scan(const Values& initial, const Values& sequences,
             const std::function<Scanned(const Values&, const Values&)>& body,
             const ScanOptions& options, std::source_location where) {
  const LoopSite loop(op::scan, joined({initial, sequences}), where);
  BlockBuilder builder(loop.graph);
  const Values carry = builder.parameters_like(initial);
  Values items;
  for (const Value& sequence : sequences) {
    const Shape shape = sequence.shape();
    if (shape.empty())
      loop.open().refuse("the sequence {} has no dim to go along", ops::describe(sequence));
    items.push_back(builder.parameter({sequence.dtype(), {shape.begin() + 1, shape.end()}}));
  }
  const Scanned iteration = body(carry, items);
  loop.check_carry(carry, iteration.carry);
  return loop.finish(
      builder, initial, carry, sequences, items, iteration,
      [&](const Block& block, std::int64_t carries) {
        return attr::store(attr::Scan{.body = block,
                                      .carries = carries,
                                      .length = options.length ? Shape{*options.length} : Shape(),
                                      .reverse = options.reverse,
                                      .sequences = std::ssize(sequences)});
      });
}

}  // namespace gradcut
