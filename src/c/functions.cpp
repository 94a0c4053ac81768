#include "c/boundary.hpp"
#include "c/settings.hpp"

using namespace gradcut;
using namespace gradcut::c;

struct gradcut_tape {  // NOLINT(readability-identifier-naming)
  Tape tape;
  /// The sizes of each input and then each parameter.
  std::vector<Sizes> gradient_sizes;
};

namespace {

/// Runs forward into a new tape, and returns the outputs.
Results run_forward(const gradcut_function& function, const std::vector<Tensor>& inputs,
                    gradcut_tape& tape) {
  for (const Tensor& input : inputs) tape.gradient_sizes.push_back(input.sizes());
  tape.gradient_sizes.insert(tape.gradient_sizes.end(), function.parameter_sizes.begin(),
                             function.parameter_sizes.end());
  Forward forward = function.function->forward(inputs);
  tape.tape = std::move(forward.tape);
  return std::move(forward.outputs);
}

Results run_backward(gradcut_tape& tape, const std::vector<Tensor>& seeds, std::int32_t retain) {
  return tape.tape.backward(seeds.empty() ? Arguments::ones() : Arguments(seeds),
                            retain == 0 ? Retain::no : Retain::yes);
}

}  // namespace

void gradcut_set_default_seed(uint64_t seed) { set_default_seed(seed); }

gradcut_status gradcut_function_create(const gradcut_model* model, const char* settings,
                                       gradcut_function** function) {
  return create(function, [&] {
    const Program& program = given(model, "the model")->program;
    auto own = std::make_unique<gradcut_function>();
    own->function = std::make_shared<Function>(program, function_settings(settings));
    for (const Value& parameter : program.parameters())
      own->parameter_sizes.push_back(to_sizes(parameter.shape()));
    return own;
  });
}

gradcut_status gradcut_function_warm_up(const gradcut_function* function, gradcut_call call,
                                        const gradcut_tensor* const* inputs, size_t count) {
  return guarded([&] {
    if (call != GRADCUT_EVAL && call != GRADCUT_FORWARD_AND_BACKWARD)
      throw BadArgument("there is no kind of call " + std::to_string(call));
    given(function, "the function")
        ->function->warm_up(call == GRADCUT_EVAL ? CallKind::eval : CallKind::forward,
                            tensors_of(inputs, count));
  });
}

gradcut_status gradcut_function_eval(const gradcut_function* function,
                                     const gradcut_tensor* const* inputs, size_t count,
                                     gradcut_results** outputs) {
  return create(outputs, [&] {
    return handle_of(given(function, "the function")->function->eval(tensors_of(inputs, count)));
  });
}

gradcut_status gradcut_function_eval_into(const gradcut_function* function,
                                          const gradcut_tensor* const* inputs, size_t input_count,
                                          gradcut_tensor* const* outputs, size_t output_count) {
  return guarded([&] {
    const Function& own = *given(function, "the function")->function;
    const std::vector<Tensor> tensors = tensors_of(inputs, input_count);
    const Destinations places(outputs, output_count, "output");
    places.require_room(own.plan(CallKind::eval, tensors).output_sizes());
    places.fill(own.eval(tensors));
  });
}

gradcut_status gradcut_function_forward(const gradcut_function* function,
                                        const gradcut_tensor* const* inputs, size_t count,
                                        gradcut_results** outputs, gradcut_tape** tape) {
  if (tape != nullptr) *tape = nullptr;
  return create(outputs, [&] {
    given(tape, "the place for the tape");
    auto own = std::make_unique<gradcut_tape>();
    std::unique_ptr<gradcut_results> results =
        handle_of(run_forward(*given(function, "the function"), tensors_of(inputs, count), *own));
    *tape = own.release();
    return results;
  });
}

gradcut_status gradcut_function_forward_into(const gradcut_function* function,
                                             const gradcut_tensor* const* inputs,
                                             size_t input_count, gradcut_tensor* const* outputs,
                                             size_t output_count, gradcut_tape** tape) {
  return create(tape, [&] {
    const Function& model = *given(function, "the function")->function;
    const std::vector<Tensor> tensors = tensors_of(inputs, input_count);
    const Destinations places(outputs, output_count, "output");
    places.require_room(model.plan(CallKind::forward, tensors).output_sizes());
    auto own = std::make_unique<gradcut_tape>();
    places.fill(run_forward(*function, tensors, *own));
    return own;
  });
}

void gradcut_function_free(gradcut_function* function) { delete function; }

gradcut_status gradcut_tape_backward(gradcut_tape* tape, const gradcut_tensor* const* seeds,
                                     size_t count, int32_t retain, gradcut_results** gradients) {
  return create(gradients, [&] {
    return handle_of(run_backward(*given(tape, "the tape"), tensors_of(seeds, count), retain));
  });
}

gradcut_status gradcut_tape_backward_into(gradcut_tape* tape, const gradcut_tensor* const* seeds,
                                          size_t seed_count, int32_t retain,
                                          gradcut_tensor* const* gradients, size_t gradient_count) {
  return guarded([&] {
    const Destinations places(gradients, gradient_count, "gradient");
    places.require_room(given(tape, "the tape")->gradient_sizes);
    places.fill(run_backward(*tape, tensors_of(seeds, seed_count), retain));
  });
}

void gradcut_tape_free(gradcut_tape* tape) { delete tape; }
