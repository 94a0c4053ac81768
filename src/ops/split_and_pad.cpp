// Splitting, padding and masking, as functions that emit primitives.

#include "ops/call_site.hpp"
#include "ops/define.hpp"

namespace gradcut {
namespace {

/// Maps each position, inside or outside a dim of `length`, to the position that it copies.
Value folded_back(const Value& positions, const Value& length, PadMode mode) {
  if (mode == PadMode::edge) return clamp(positions, 0, length - 1);
  if (mode == PadMode::wrap) return positions % length;
  const Value period = maximum(2 * (length - 1), 1);
  const Value phase = positions % period;
  return where(phase < length, phase, period - phase);
}

bool is_negative(const Dim& dim) { return dim.is_static() && dim.size() < 0; }

Value triangle(std::string_view op, const Operand& x, const Operand& diagonal, bool lower) {
  const ops::CallSite site(op, {&x, &diagonal});
  const Value value = site.value(x);
  if (value.rank() < 2) site.refuse("{} needs two dims or more", ops::describe(value));
  const Value offsets = arange_like(value, -1) - unsqueeze(arange_like(value, -2), {1});
  return where(lower ? offsets <= diagonal : offsets >= diagonal, value,
               site.value(false, value.dtype()));
}

}  // namespace

Values split(const Operand& x, const Shape& lengths, std::int64_t axis) {
  const ops::CallSite site("split", x);
  Value value = site.value(x);
  const std::int64_t along = site.axis(axis, value.rank());
  Dim total = 0;
  for (const Dim& length : lengths) total = total + length;
  if (!maybe_equal(total, value.dim(along)) || std::ranges::any_of(lengths, is_negative)) {
    site.refuse("the lengths {} do not add up to axis {} of {}", to_string(lengths), along,
                ops::describe(value));
  }
  // If a dim is symbolic, this makes each call check the total, and gives each part its length.
  const auto with_length = [&](const Value& part, const Dim& length) {
    return surely_equal(part.dim(along), length) ? part : unflatten(part, along, {length});
  };
  value = with_length(value, total);
  Values parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(with_length(slice(value, along, start, start + length), length));
    start = start + length;
  }
  return parts;
}

Values chunk(const Operand& x, std::int64_t parts, std::int64_t axis) {
  const ops::CallSite site("chunk", x);
  const Value value = site.value(x);
  const std::int64_t along = site.axis(axis, value.rank());
  const Dim length = value.dim(along);
  if (parts < 1 || !maybe_equal(length / parts * parts, length)) {
    site.refuse("axis {} of {} does not divide into {} parts: use split()", along,
                ops::describe(value), parts);
  }
  if (!length.is_unknown()) return split(value, Shape(parts, length / parts), along);
  Values pieces = split(unflatten(value, along, {parts, -1}), Shape(parts, 1), along);
  for (Value& piece : pieces) piece = squeeze(piece, {along});
  return pieces;
}

Value flip(const Operand& x, const Ints& axes) {
  const ops::CallSite site("flip", x);
  Value value = site.value(x);
  for (const std::int64_t axis : axes) value = slice(value, axis, -1, -to_end, -1);
  return value;
}

Value pad(const Operand& x, std::int64_t axis, const Dim& before, const Dim& after, PadMode mode,
          const Operand& fill) {
  const ops::CallSite site("pad", {&x, &fill});
  Value value = site.value(x);
  const std::int64_t along = site.axis(axis, value.rank());
  const Dim start = is_negative(before) ? 0 - before : 0;
  const Dim cut = is_negative(after) ? 0 - after : 0;
  if (is_negative(value.dim(along) - start - cut)) {
    site.refuse("cannot take {} elements off axis {} of {}", to_string(start + cut), along,
                ops::describe(value));
  }
  if (start != 0 || cut != 0) value = slice(value, along, start, cut == 0 ? Dim(to_end) : after);

  const Value length = size(value, {along});
  const auto border = [&](const Dim& count, const Operand& first) {
    const Value positions = site.arange(count) + first;
    if (mode != PadMode::constant)
      return gather(value, folded_back(positions, length, mode), along);
    // This sum is read for its shape alone.
    Shape spread(value.rank() - along, 1);
    spread[0] = count;
    const Value like = cast(sum(value, {along}, true), i64) + reshape(positions, spread);
    return broadcast_like(site.value(fill, value.dtype()), like);
  };
  Values parts{value};
  if (before != 0 && !is_negative(before)) parts.insert(parts.begin(), border(before, 0 - before));
  if (after != 0 && !is_negative(after)) parts.push_back(border(after, length));
  return parts.size() == 1 ? value : concat(parts, along);
}

Value tril(const Operand& x, const Operand& diagonal) {
  return triangle("tril", x, diagonal, true);
}
Value triu(const Operand& x, const Operand& diagonal) {
  return triangle("triu", x, diagonal, false);
}

Value one_hot(const Operand& indices, const Dim& classes) {
  const ops::CallSite site("one_hot", indices);
  const Value value = site.value(indices);
  if (!is_integer(value.dtype()))
    site.refuse("it needs integers, not {}: use cast()", ops::describe(value));
  return unsqueeze(cast(value, i64), {-1}) == site.arange(classes);
}

}  // namespace gradcut
