// Attention, linear attention and rotary embeddings.

#include <cmath>

#include "gradcut/control.hpp"
#include "onnx/import/call.hpp"

namespace gradcut::onnx {
namespace {

/// Turns [batch, positions, heads * width] into [batch, heads, positions, width].
Value split_heads(const Value& x, std::int64_t heads) {
  return transpose(unflatten(x, 2, {heads, -1}), 1, 2);
}
Value merge_heads(const Value& x) { return flatten(transpose(x, 1, 2), 2); }

/// Repeats each head along an axis until there are `heads` of them.
Value with_heads(const Value& x, std::int64_t axis, std::int64_t heads) {
  const std::int64_t own = number_of(x.dim(axis));
  if (own < 1 || heads % own != 0) fail("{} heads do not divide {}", own, heads);
  return own == heads ? x : gather(x, floor_div(arange(heads), heads / own), axis);
}

/// The mask of the keys that each query may attend to, by the node's attributes and sequence
/// lengths. It is undefined if all keys are visible.
Value visible_keys(const Call& call, const Value& query, const Value& key) {
  const Value keys = arange_like(key, 2);
  const Value lengths = call.has(6) ? along(call[6], 0, 4) : Value();
  Value position = unsqueeze(arange_like(query, 2), {1});
  if (call.has(4) || lengths.defined())
    position += call.has(4) ? size(call[4], {2}) : lengths - size(query, {2});
  Value visible;
  const auto require = [&](const Value& holds) {
    visible = visible.defined() ? visible & holds : holds;
  };
  if (lengths.defined()) require(keys < lengths);
  if (call.flag("is_causal")) require(keys <= position);
  if (const std::int64_t left = call.integer("left_window_size", -1); left >= 0)
    require(position - keys <= left);
  if (const std::int64_t right = call.integer("right_window_size", -1); right >= 0)
    require(keys - position <= right);
  return visible;
}

/// An Attention node's mask, extended to all `keys`. A mask that is too short hides the other keys.
Value whole_mask(const Call& call, const Dim& keys, DType dtype) {
  Value mask = call[3].dtype() == boolean ? call[3] : cast(call[3], dtype);
  if (mask.rank() == 0 || (mask.dim(-1) == 1 && call.opset < 24) || keys - mask.dim(-1) == 0)
    return mask;
  const Operand hidden = mask.dtype() == boolean ? Operand(false) : Operand(-infinity);
  return with_dim(pad(mask, -1, 0, keys - mask.dim(-1), PadMode::constant, hidden), -1, keys);
}

/// Whether any query attends to each key, as [..., keys, 1]. Either operand may be undefined.
Value seen_keys(const Value& mask, Value visible) {
  if (mask.defined()) {
    const Value allowed = mask.dtype() == boolean ? mask : mask != -infinity;
    visible = visible.defined() ? visible & allowed : allowed;
  }
  while (visible.rank() < 2) visible = unsqueeze(visible, {0});
  return unsqueeze(sum(cast(visible, f32), {-2}) > 0, {-1});
}

Values attend(Call& call) {
  call.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  const bool is_packed = call[0].rank() == 3;
  const auto heads_of = [&](std::size_t input) {
    return is_packed
               ? split_heads(call[input], call.integer(input == 0 ? "q_num_heads" : "kv_num_heads"))
               : call[input];
  };
  const Value query = heads_of(0);
  const Value key = call.has(4) ? concat({call[4], heads_of(1)}, 2) : heads_of(1);
  const Value value = call.has(5) ? concat({call[5], heads_of(2)}, 2) : heads_of(2);
  const std::int64_t heads = number_of(query.dim(1));
  const std::int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail("its qk_matmul_output_mode must be 0 to 3, not {}", shown);
  const Value mask = call.has(3) ? whole_mask(call, key.dim(2), query.dtype()) : Value();
  const Value visible = visible_keys(call, query, key);

  // Padding may hold anything, and a weight of zero would not hide a NaN or an infinity.
  Value keys = with_heads(key, 1, heads);
  Value values = with_heads(value, 1, heads);
  if (call.has(3) || call.has(6)) {
    const Value is_seen = seen_keys(mask, visible);
    const bool shows_unmasked_scores = call.wants(3) && shown < 2;
    if (!shows_unmasked_scores) keys = where(is_seen, keys, 0);
    values = where(is_seen, values, 0);
  }

  const Value products = matmul(query, transpose(keys));
  Values stages{call.has("scale")
                    ? products * call.real("scale", 1)
                    : products * cast(1 / sqrt(cast(size(query, {3}), f64)), products.dtype())};
  const double cap = call.real("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
  Value scores = stages[1];
  if (mask.defined())
    scores = mask.dtype() == boolean ? where(mask, scores, -infinity) : scores + mask;
  stages.push_back(visible.defined() ? where(visible, scores, -infinity) : scores);
  stages.push_back(softmax(stages[2]));
  const Value mixed = matmul(stages[3], values);
  return {is_packed ? merge_heads(mixed) : mixed, key, value, stages[shown]};
}

Values linear_attention(Call& call) {
  call.ignore({"chunk_size"});
  const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (call.has(4) != rule.starts_with("gated") || call.has(5) != rule.ends_with("delta"))
    fail("its decay and beta do not suit the rule {}", rule);
  const DType dtype = call[0].dtype();
  const DType wide = dtype == f64 ? f64 : f32;
  const std::int64_t key_heads = call.integer("kv_num_heads");
  const std::int64_t query_heads = call.integer("q_num_heads");
  const std::int64_t value_heads =
      call.integer("v_num_heads", 0) > 0 ? call.integer("v_num_heads") : key_heads;
  const std::int64_t heads = std::max(query_heads, value_heads);
  // Rearranges an input as [positions, batch, heads, 1, width].
  const auto rows = [&](std::size_t input, std::int64_t count) {
    return transpose(unflatten(cast(call[input], wide), 2, {count, 1, -1}), 0, 1);
  };
  Values sequences{with_heads(rows(0, query_heads), 2, heads),
                   with_heads(rows(1, key_heads), 2, value_heads), rows(2, value_heads)};
  if (call.has(4)) sequences.push_back(transpose(exp(rows(4, value_heads))));
  if (call.has(5)) sequences.push_back(rows(5, number_of(call[5].dim(2))));
  const Dim width = sequences[0].dim(-1);
  const double scale = call.real("scale", 0) != 0
                           ? call.real("scale", 0)
                           : 1 / std::sqrt(static_cast<double>(number_of(width)));

  const auto iteration = [&](const Values& carry, const Values& items) {
    const Value decayed = call.has(4) ? carry[0] * items[3] : carry[0];
    const Value news =
        call.has(5) ? items.back() * (items[2] - matmul(items[1], decayed)) : items[2];
    const Value state = decayed + transpose(items[1]) * news;
    return Scanned{{state},
                   {flatten(matmul(items[0], with_heads(state, 1, heads)) * scale, 1), state}};
  };
  const Value first =
      call.has(3) ? cast(call[3], wide)
                  : filled({call[0].dim(0), value_heads, width, sequences[2].dim(-1)}, 0, wide);
  const Scanned scanned = scan({first}, sequences, iteration);
  const DType state_dtype = call.has(3) ? call[3].dtype() : dtype;
  return {cast(transpose(scanned.outputs[0], 0, 1), dtype), cast(scanned.carry[0], state_dtype),
          cast(transpose(scanned.outputs[1], 0, 1), state_dtype)};
}

Values rotary_embedding(Call& call) {
  const bool is_packed = call[0].rank() == 3;
  const std::int64_t heads = call.integer("num_heads", 0);
  const Value x = is_packed ? split_heads(call[0], heads) : call[0];
  const Dim turned = call.integer("rotary_embedding_dim", 0) > 0
                         ? Dim(call.integer("rotary_embedding_dim"))
                         : x.dim(3);
  const Values parts = split(x, {turned, x.dim(3) - turned}, 3);
  const std::int64_t pair_axis = call.flag("interleaved") ? -1 : -2;
  const Values halves =
      chunk(unflatten(parts[0], 3, pair_axis == -1 ? Shape{-1, 2} : Shape{2, -1}), 2, pair_axis);
  const auto table = [&](std::size_t input) {
    return unsqueeze(call.has(3) ? gather(call[input], call[3]) : call[input], {1, pair_axis});
  };
  const Value c = table(1);
  const Value s = table(2);
  const Value rotated =
      flatten(concat({halves[0] * c - halves[1] * s, halves[1] * c + halves[0] * s}, pair_axis), 3);
  const Value y = parts[1].dim(3) == 0 ? rotated : concat({rotated, parts[1]}, 3);
  return {is_packed ? merge_heads(y) : y};
}

}  // namespace

void add_attention(Operators& table) {
  table.push_back(
      {"Attention", 7, attend, Operator::widens, "the numbers of heads must be static"});
  table.push_back({"LinearAttention", 6, linear_attention});
  table.push_back({"RotaryEmbedding", 4, rotary_embedding, Operator::widens});
}

}  // namespace gradcut::onnx
