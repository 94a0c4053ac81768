// LSTM and GRU. The inputs of all positions are projected at once, and a scan runs the recurrence.

#include "gradcut/control.hpp"
#include "gradcut/nn/sequences.hpp"
#include "nn/sizing.hpp"

namespace gradcut::nn {

Recurrent::Recurrent(std::int64_t gates, std::size_t states, std::int64_t inputs,
                     std::int64_t hidden, const RecurrentOptions& options)
    : states_(states),
      hidden_(require_size("a recurrent layer", "hidden size", hidden)),
      options_(options) {
  require_size("a recurrent layer", "number of inputs", inputs);
  require_size("a recurrent layer", "number of layers", options.layers);
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  const auto draw = [&](const Sizes& sizes) {
    return sizes.size() == 1 && !options.bias
               ? Tensor()
               : draw_uniform(sizes, 1 / std::sqrt(static_cast<double>(hidden)));
  };
  for (std::int64_t i = 0; i < options.layers * directions; ++i) {
    const std::string suffix =
        "_l" + std::to_string(i / directions) + (i % directions == 1 ? "_reverse" : "");
    weights_.push_back(
        {add_parameter("weight_ih" + suffix,
                       draw({gates * hidden, i < directions ? inputs : directions * hidden})),
         add_parameter("weight_hh" + suffix, draw({gates * hidden, hidden})),
         add_parameter("bias_ih" + suffix, draw({gates * hidden})),
         add_parameter("bias_hh" + suffix, draw({gates * hidden}))});
  }
}

Values Recurrent::forward_many(const Values& inputs) {
  if ((inputs.size() != 1 && inputs.size() != 1 + states_) || inputs[0].rank() != 3) {
    throw Error("a recurrent layer takes [batch, positions, features], alone or with its " +
                std::to_string(states_) + " first states");
  }
  const std::size_t directions = options_.bidirectional ? 2 : 1;
  std::vector<Values> first;
  for (std::size_t i = 1; i < inputs.size(); ++i)
    first.push_back(split(inputs[i], Shape(weights_.size(), 1), 0));
  std::vector<Values> last(states_);
  Value x = transpose(inputs[0], 0, 1);
  Values outputs;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const Weights& weights = weights_[i];
    const Value projected = linear(x, weights.input, weights.input_bias);
    // The sum is read for its shape alone.
    Values states(states_, zeros_like(slice(sum(projected, {0}), 1, 0, hidden_)));
    for (std::size_t s = 0; s < first.size(); ++s) states[s] = squeeze(first[s][i], {0});
    const auto iteration = [&](const Values& carry, const Values& items) {
      const Values next =
          step(items[0], linear(carry[0], weights.state, weights.state_bias), carry);
      return Scanned{next, {next[0]}};
    };
    const Scanned scanned = scan(states, {projected}, iteration, {.reverse = i % directions == 1});
    for (std::size_t s = 0; s < states_; ++s) last[s].push_back(scanned.carry[s]);
    outputs.push_back(scanned.outputs[0]);
    if (outputs.size() < directions) continue;
    x = directions == 1 ? outputs[0] : concat(outputs, -1);
    outputs.clear();
    if (is_training() && i + 1 < weights_.size()) x = dropout(x, options_.dropout);
  }
  Values results{transpose(x, 0, 1)};
  for (const Values& state : last) results.push_back(stack(state));
  return results;
}

Values LSTM::step(const Value& from_input, const Value& from_state, const Values& states) const {
  const Values gates = chunk(from_input + from_state, 4, -1);  // input, forget, cell, output
  const Value kept = sigmoid(gates[1]) * states[1];
  const Value cell = kept + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(cell), cell};
}

Values GRU::step(const Value& from_input, const Value& from_state, const Values& states) const {
  const Values x = chunk(from_input, 3, -1);  // reset, update, new
  const Values h = chunk(from_state, 3, -1);
  const Value fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {fresh + sigmoid(x[1] + h[1]) * (states[0] - fresh)};
}

}  // namespace gradcut::nn
