#include "train/diagnosis.hpp"

#include <cmath>

#include "gradcut/ops.hpp"
#include "train/common.hpp"

namespace gradcut::training {

void require_finite(Program& program, const Value& loss) {
  // Every back end refuses an integer division by zero, so this needs no op of its own.
  program.output("training.is_finite", floor_div(1, cast(loss * 0 == 0, i32)));
}

void explain(const Error& error, const Program& model, const std::vector<Tensor>& inputs,
             const Options& options, std::uint64_t draws) {
  const auto loss_of = [&](std::optional<CheckedMode> checks) {
    Program copy = model;
    for (const Value& buffer : copy.buffers())
      copy.set_state(buffer.name(), copy.state(buffer.name()).clone());
    Function function(std::move(copy), {.device = {}, .seed = options.seed, .checked = checks});
    function.set_random_calls(draws);
    return function.run(inputs)[0].item();
  };
  const double loss = loss_of(std::nullopt);
  if (std::isfinite(loss)) throw error;
  std::string cause;
  try {
    // A mask's infinities are harmless, so they are suspected only if there is no NaN.
    loss_of(CheckedMode{std::isnan(loss) ? StopAt::nan : StopAt::non_finite});
  } catch (const Error& first) {
    cause = first.what();
  }
  const Values names = model.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (const double element : inputs[i].to_vector<double>()) {
      if (!std::isfinite(element))
        refuse("the loss is {}, and the data's {} has {}: {}; the step has changed nothing", loss,
               names[i].name(), element, cause);
    }
  }
  refuse("the loss is {}: {}; the step has changed nothing", loss, cause);
}

}  // namespace gradcut::training
