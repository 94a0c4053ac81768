// If, Loop and Scan.

#include "gradcut/control.hpp"
#include "onnx/import/call.hpp"
#include "ops/control.hpp"

namespace gradcut::onnx {
namespace {

using ops::joined;

Values part_of(const Values& values, std::size_t first, std::size_t end = SIZE_MAX) {
  if (first > values.size() || (end != SIZE_MAX && end > values.size()))
    fail("its graph returns too few values");
  return {values.begin() + static_cast<std::ptrdiff_t>(first),
          values.begin() + static_cast<std::ptrdiff_t>(std::min(end, values.size()))};
}

/// The result of `first`, or if that throws, of `second`. If both throw, both causes are given.
Values either(const std::function<Values()>& first, const std::function<Values()>& second) {
  try {
    return first();
  } catch (const Error& error) {
    try {
      return second();
    } catch (const Error& other) {
      fail("{}; and otherwise {}", error.what(), other.what());
    }
  }
}

Values branch(Call& call) {
  const Graph& if_true = call.graph("then_branch");
  const Graph& if_false = call.graph("else_branch");
  const auto taken = [&](bool holds) { return call.run(holds ? if_true : if_false, {}); };
  if (const std::optional<bool> holds = call.decided(call[0])) return taken(*holds);
  // Branches of different shapes need the condition to be known.
  return either(
      [&] { return cond(call[0], [&] { return taken(true); }, [&] { return taken(false); }); },
      [&] { return taken(call.known(call[0]).item() != 0); });
}

/// A Loop becomes a scan if it has a trip count and its condition is always true, and a while loop
/// if it has no scan outputs. Otherwise, or if a shape changes between iterations, it is unrolled.
/// As in ONNX Runtime, the body's condition ends the loop even if the node was given no condition.
class LoopImport {
 public:
  explicit LoopImport(const Call& call)
      : call_(call),
        body_(call.graph("body")),
        first_(call.from(2)),
        starts_(call.has(1) ? reshape(call[1], {}) : constant(scalar(true))) {}

  Values run() const {
    const bool has_stacks = body_.outputs.size() > 1 + first_.size();
    const auto structured = [&] {
      if (!call_.has(0)) return as_while();
      return has_stacks ? as_scan() : either([&] { return as_scan(); }, [&] { return as_while(); });
    };
    return either(structured, [&] { return unrolled(); });
  }

 private:
  Values iteration(const Value& number, const Values& carry) const {
    return call_.run(
        body_, joined({{as_declared(number, 0), as_declared(constant(scalar(true)), 1)}, carry}));
  }

  /// The counter and the condition are scalars, unless the body declares them with a dim.
  Value as_declared(const Value& number, std::size_t input) const {
    if (input >= body_.inputs.size()) return number;
    const std::optional<TypeInfo>& type = body_.inputs[input].type;
    return type && type->shape && !type->shape->empty() ? unsqueeze(number, {0}) : number;
  }

  Values as_scan() const {
    if (call_.decided(starts_) != true) fail("its condition may be false");
    const bool is_stacked = body_.outputs.size() > 1 + first_.size();
    // A trip count that depends on data becomes a while loop, so that the input need not be fixed.
    if (!is_stacked && !call_.decided(call_[0] == call_[0])) fail("its count is data");
    const Scanned scanned = scan(
        first_, {arange(max_dim(call_.dim(0), 0))}, [&](const Values& carry, const Values& items) {
          const Values results = iteration(items[0], carry);
          if (call_.decided(part_of(results, 0, 1)[0]) != true)
            fail("its number of iterations depends on data");
          return Scanned{part_of(results, 1, 1 + carry.size()), part_of(results, 1 + carry.size())};
        });
    return joined({scanned.carry, scanned.outputs});
  }

  Values as_while() const {
    const auto goes_on = [&](const Values& carry) {
      return call_.has(0) ? carry[1] & (carry[0] < reshape(call_[0], {})) : carry[1];
    };
    const auto body = [&](const Values& carry) {
      const Values results = iteration(carry[0], part_of(carry, 2));
      if (results.size() != carry.size() - 1)
        fail("the length of its stacked outputs depends on data");
      return joined({{carry[0] + 1, reshape(results[0], {})}, part_of(results, 1)});
    };
    return part_of(while_loop(joined({{cast(0, i64), starts_}, first_}), goes_on, body), 2);
  }

  Values unrolled() const {
    constexpr std::int64_t most_iterations = 10000;
    const std::int64_t count = call_.has(0) ? call_.known_int(0) : INT64_MAX;
    Values carry = first_;
    std::vector<Values> stacks;
    Value holds = starts_;
    for (std::int64_t i = 0; i < count && call_.dims(holds) != Shape{0}; ++i) {
      if (i == most_iterations) fail("it would unroll to more than {} iterations", most_iterations);
      const Values results = iteration(cast(i, i64), carry);
      carry = part_of(results, 1, 1 + carry.size());
      holds = results[0];
      stacks.resize(results.size() - 1 - carry.size());
      for (std::size_t k = 0; k < stacks.size(); ++k)
        stacks[k].push_back(results[1 + carry.size() + k]);
    }
    if (stacks.empty()) return joined({carry, empty_stacks()});
    for (const Values& items : stacks) carry.push_back(stack(items));
    return carry;
  }

  /// The scan outputs of a loop with no iterations. The body is imported only for its shapes.
  Values empty_stacks() const {
    if (body_.outputs.size() <= 1 + first_.size()) return {};
    Values stacks;
    for (const Value& item : part_of(iteration(cast(0, i64), first_), 1 + first_.size())) {
      Shape shape = item.shape();
      shape.insert(shape.begin(), 0);
      stacks.push_back(broadcast(cast(false, item.dtype()), shape));
    }
    return stacks;
  }

  const Call& call_;
  const Graph& body_;
  Values first_;
  Value starts_;
};

/// Imports a Scan with no batch dim. Operands and results list the states and then the sequences.
Values scan_once(const Call& call, const Values& operands, std::string_view directions) {
  const auto count = static_cast<std::size_t>(call.integer("num_scan_inputs"));
  if (count > operands.size()) fail("it has fewer inputs than num_scan_inputs");
  const std::size_t states = operands.size() - count;
  const auto entry = [&](std::string_view name, std::size_t i) {
    const Ints list = call.integers(name, Ints());
    return i < list.size() ? list[i] : 0;
  };
  const auto flipped = [](const Value& x, std::int64_t direction) {
    return direction != 0 ? flip(x, {0}) : x;
  };
  Values sequences = part_of(operands, states);
  for (std::size_t i = 0; i < count; ++i)
    sequences[i] =
        flipped(move_axis(sequences[i], entry("scan_input_axes", i), 0), entry(directions, i));
  Scanned scanned =
      scan(part_of(operands, 0, states), sequences, [&](const Values& carry, const Values& items) {
        const Values results = call.run(call.graph("body"), joined({carry, items}));
        return Scanned{part_of(results, 0, states), part_of(results, states)};
      });
  call.ignore({"scan_output_axes", "scan_output_directions"});
  for (std::size_t i = 0; i < scanned.outputs.size(); ++i) {
    scanned.outputs[i] = move_axis(flipped(scanned.outputs[i], entry("scan_output_directions", i)),
                                   0, entry("scan_output_axes", i));
  }
  return joined({scanned.carry, scanned.outputs});
}

Values scan_node(Call& call) {
  if (call.opset >= 9) return scan_once(call, call.from(0), "scan_input_directions");
  // In opset 8 all operands have a batch dim first.
  if (call.has(0)) fail("sequence_lens is not supported");
  return scan({}, call.from(1),
              [&](const Values& /*carry*/, const Values& items) {
                return Scanned{{}, scan_once(call, items, "directions")};
              })
      .outputs;
}

}  // namespace

void add_control(Operators& table) {
  table.push_back({"If", 1, branch, Operator::plain,
                   "branches of different shapes need a condition that is known"});
  table.push_back(
      {"Loop", any_inputs, [](Call& call) -> Values { return {LoopImport(call).run()}; },
       Operator::plain,
       "it carries no sequences; stacked outputs need a number of iterations that is known; "
       "first derivatives only "
       "where it is not"});
  table.push_back({"Scan", any_inputs, scan_node, Operator::plain, "no `sequence_lens`"});
}

}  // namespace gradcut::onnx
