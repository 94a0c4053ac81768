#include <algorithm>
#include <cmath>

#include "gradcut/autodiff.hpp"
#include "gradcut/ops.hpp"
#include "gradcut/train.hpp"

namespace gradcut {
namespace {

/// Appends the update of each parameter to a program.
class UpdateBuilder {
 public:
  UpdateBuilder(Program& program, const Values& parameters, const Values& gradients)
      : program_(program), parameters_(parameters), gradients_(gradients) {}

  void operator()(const Sgd& sgd) const {
    const Value rate = setting("rate", sgd.rate);
    if (sgd.momentum == 0) {
      append("sgd", {}, {rate});
    } else {
      append("sgd", {"velocity"}, {rate, setting("momentum", sgd.momentum, 1)});
    }
  }

  void operator()(const Adam& adam) const {
    const Value steps = program_.buffer("optimiser.step", scalar(0.0));
    const Value step = steps + 1;
    program_.update(steps, step);
    append("adam", {"mean", "square"},
           {step, setting("rate", adam.rate), setting("beta1", adam.beta1, 1),
            setting("beta2", adam.beta2, 1), setting("epsilon", adam.epsilon)});
  }

 private:
  Value setting(const std::string& name, double value, double limit = INFINITY) const {
    if (!(value >= 0 && value < limit)) {
      throw Error("the optimiser's " + name + " must be at least 0 and " +
                  (limit == 1 ? "below 1" : "finite") + ", not " + std::to_string(value));
    }
    return program_.buffer("optimiser." + name, scalar(value));
  }

  /// The op takes the weight, its gradient, its moments and the settings, and gives the next weight
  /// and moments.
  void append(const char* op, const std::vector<std::string>& moments,
              const Values& settings) const {
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const Value& weight = parameters_[i];
      if (!gradients_[i].defined()) continue;
      Values state{weight};
      for (const std::string& moment : moments) {
        state.push_back(program_.buffer("optimiser." + moment + "." + weight.name(),
                                        zeros(to_sizes(weight.shape()), weight.dtype())));
      }
      Values operands = state;
      operands.insert(operands.begin() + 1, gradients_[i]);
      operands.insert(operands.end(), settings.begin(), settings.end());
      const Values next = gradcut::apply(op, operands);
      for (std::size_t k = 0; k < state.size(); ++k) program_.update(state[k], next[k]);
    }
  }

  Program& program_;
  const Values& parameters_;
  const Values& gradients_;
};

Values trainable(const Program& program) {
  Values parameters = program.parameters();
  std::erase_if(parameters, [&](const Value& parameter) {
    return program.is_frozen(parameter.name()) || !is_float(parameter.dtype());
  });
  return parameters;
}

/// The names of the parameters that get a gradient from `forward`.
std::vector<std::string> reached_parameters(const Function& model) {
  Program program = model.program();
  for (const Hooks::Hook& hook : model.options().hooks.before_autodiff) hook(program);
  const Program joint = append_backward(std::move(program));
  std::vector<std::string> names;
  for (const Value& parameter : trainable(joint)) {
    if (joint.gradient_of(parameter.name()).defined()) names.push_back(parameter.name());
  }
  return names;
}

Program update_program(const Program& model, const std::vector<std::string>& names,
                       const Optimiser& optimiser) {
  Program program;
  Values parameters;
  Values gradients;
  for (const std::string& name : names) {
    const Type type = model.value(name).type();
    parameters.push_back(program.parameter(name, type.dtype, to_sizes(type.shape)));
    gradients.push_back(program.input("optimiser.gradient." + name, type.dtype, type.shape));
  }
  std::visit(UpdateBuilder(program, parameters, gradients), optimiser);
  return program;
}

}  // namespace

Program training_step(Program program, const std::string& loss, const Optimiser& optimiser) {
  const Value objective = program.value(loss);
  if (objective.rank() != 0) {
    throw Error("the loss " + loss + " must be a scalar, not " + to_string(objective.type()) +
                ": take its mean or its sum");
  }
  const Values parameters = trainable(program);
  const Values found = parameters.empty() ? Values() : gradients(objective, parameters);
  if (std::ranges::none_of(found, &Value::defined)) {
    throw Error("there is nothing to train: " + loss +
                " depends on no parameter that is not frozen");
  }
  std::visit(UpdateBuilder(program, parameters, found), optimiser);
  return program;
}

Program training_step(Program program, const Optimiser& optimiser) {
  if (program.outputs().empty())
    throw Error("there is nothing to train: the program has no output");
  const std::string loss = program.outputs()[0].name();
  return training_step(std::move(program), loss, optimiser);
}

Updater::Updater(const Function& model, const Optimiser& optimiser, Options options)
    : model_(model),
      parameters_(reached_parameters(model)),
      update_(update_program(model.program(), parameters_, optimiser), std::move(options)),
      arguments_(parameters_.size()) {}

void Updater::step(const Results& gradients) {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const std::string& name = parameters_[i];
    const Tensor bound = model_.state(name);
    if (!update_.state(name).is_same(bound)) update_.set_state(name, bound);
    arguments_[i] = gradients[name];
  }
  update_.run(arguments_);
  std::ranges::fill(arguments_, Tensor());  // so that the model's pool can use them again
}

}  // namespace gradcut
