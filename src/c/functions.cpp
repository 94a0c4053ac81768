#include "c/boundary.hpp"
#include "c/settings.hpp"

using namespace gradcut;
using namespace gradcut::c;

struct gradcut_tape {  // NOLINT(readability-identifier-naming)
  Tape tape;
};

void gradcut_set_default_seed(uint64_t seed) { set_default_seed(seed); }

gradcut_status gradcut_function_create(const gradcut_model* model, const char* settings,
                                       gradcut_function** function) {
  return create(function, [&] {
    auto own = std::make_unique<gradcut_function>();
    own->function = std::make_shared<const Function>(given(model, "the model")->program,
                                                     function_settings(settings));
    return own;
  });
}

gradcut_status gradcut_function_eval(const gradcut_function* function,
                                     const gradcut_tensor* const* inputs, size_t count,
                                     gradcut_results** outputs) {
  return create(outputs, [&] {
    return handle_of(given(function, "the function")->function->eval(tensors_of(inputs, count)));
  });
}

gradcut_status gradcut_function_forward(const gradcut_function* function,
                                        const gradcut_tensor* const* inputs, size_t count,
                                        gradcut_results** outputs, gradcut_tape** tape) {
  if (tape != nullptr) *tape = nullptr;
  return create(outputs, [&] {
    given(tape, "the place for the tape");
    auto own = std::make_unique<gradcut_tape>();
    Forward forward = given(function, "the function")->function->forward(tensors_of(inputs, count));
    std::unique_ptr<gradcut_results> results = handle_of(std::move(forward.outputs));
    own->tape = std::move(forward.tape);
    *tape = own.release();
    return results;
  });
}

void gradcut_function_free(gradcut_function* function) { delete function; }

gradcut_status gradcut_tape_backward(gradcut_tape* tape, const gradcut_tensor* const* seeds,
                                     size_t count, int32_t retain, gradcut_results** gradients) {
  return create(gradients, [&] {
    const std::vector<Tensor> tensors = tensors_of(seeds, count);
    return handle_of(given(tape, "the tape")
                         ->tape.backward(count == 0 ? Arguments::ones() : Arguments(tensors),
                                         retain == 0 ? Retain::no : Retain::yes));
  });
}

void gradcut_tape_free(gradcut_tape* tape) { delete tape; }
