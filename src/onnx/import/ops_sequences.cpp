// Optionals that are present, and sequences, as lists whose length is known at import time.
// Exporters use sequences for split and unbind.

#include "onnx/import/call.hpp"

namespace gradcut::onnx {
namespace {

Values return_sequence(Call& call, Values items) {
  call.sequence_output = std::move(items);
  return {};
}

/// Resolves a position in the sequence. `room` is 1 if the position may be one past the last item.
std::ptrdiff_t position_in(const Call& call, std::size_t input, std::int64_t fallback,
                           std::int64_t room = 0) {
  const std::int64_t length = std::ssize(call.sequence(0));
  const std::int64_t position = call.has(input) ? call.known_int(input) : fallback;
  if (position < -length || position >= length + room)
    fail("the position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

Values identity(Call& call) {
  return call.is_sequence(0) ? return_sequence(call, call.sequence(0)) : Values{call[0]};
}

Values optional_of(Call& call) {
  call.ignore({"type"});
  return identity(call);
}

Values insert(Call& call) {
  Values items = call.sequence(0);
  items.insert(items.begin() + position_in(call, 2, std::ssize(items), 1), call[1]);
  return return_sequence(call, items);
}

Values erase(Call& call) {
  Values items = call.sequence(0);
  items.erase(items.begin() + position_in(call, 1, -1));
  return return_sequence(call, items);
}

Values split_to_sequence(Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.integer("axis", 0);
  const bool drops_axis = !call.flag("keepdims", true) && !call.has(1);
  if (call.has(1) && call[1].rank() == 1)
    return return_sequence(call, split(x, call.dims(1), axis));
  const std::int64_t step = call.has(1) ? call.known_int(1) : 1;
  if (step < 1) fail("it cannot split into parts of {}", step);
  Values items;
  for (std::int64_t at = 0; at < number_of(x.dim(axis)); at += step)
    items.push_back(squeeze(slice(x, axis, at, at + step), drops_axis ? Ints{axis} : Ints()));
  return return_sequence(call, items);
}

Values concat_from_sequence(Call& call) {
  if (call.sequence(0).empty()) fail("its sequence is empty");
  return {call.flag("new_axis") ? stack(call.sequence(0), call.integer("axis"))
                                : concat(call.sequence(0), call.integer("axis"))};
}

Values empty_sequence(Call& call) {
  call.ignore({"dtype"});
  return return_sequence(call, {});
}

}  // namespace

void add_sequences(Operators& table) {
  table.push_back({"Optional", 1, optional_of, Operator::plain, "not an empty one"});
  table.push_back({"OptionalGetElement", 1, identity, Operator::plain, "within one graph"});
  table.push_back({"OptionalHasElement", 1,
                   [](Call& call) { return Values{constant(scalar(call.has(0)))}; },
                   Operator::discrete, "within one graph"});
  table.push_back({"Identity", 1, identity});
  table.push_back({"SequenceEmpty", 0, empty_sequence, Operator::discrete, "within one graph"});
  table.push_back({"SequenceConstruct", any_inputs,
                   [](Call& call) -> Values { return {return_sequence(call, call.from(0))}; },
                   Operator::plain, "within one graph"});
  table.push_back(
      {"SequenceAt", 2,
       [](Call& call) -> Values { return {call.sequence(0)[position_in(call, 1, INT64_MAX)]}; },
       Operator::plain, "within one graph"});
  table.push_back({"SequenceLength", 1,
                   [](Call& call) -> Values { return {cast(call.sequence(0).size(), i64)}; },
                   Operator::discrete, "within one graph"});
  table.push_back({"SequenceInsert", 3, insert, Operator::plain, "within one graph"});
  table.push_back({"SequenceErase", 2, erase, Operator::plain, "within one graph"});
  table.push_back({"SplitToSequence", 2, split_to_sequence, Operator::plain, "within one graph"});
  table.push_back(
      {"ConcatFromSequence", 1, concat_from_sequence, Operator::plain, "within one graph"});
}

}  // namespace gradcut::onnx
