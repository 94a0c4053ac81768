#include "c/boundary.hpp"
#include "c/settings.hpp"
#include "gradcut/sharing.hpp"

using namespace gradcut;
using namespace gradcut::c;

struct gradcut_real_time {  // NOLINT(readability-identifier-naming)
  RealTimeFunction function;
  /// A buffer for a call's inputs. It is empty between calls, but keeps its capacity.
  std::vector<Tensor> inputs = {};
};

gradcut_status gradcut_real_time_create(const gradcut_model* model, const char* settings,
                                        gradcut_real_time** function) {
  return create(function, [&] {
    return std::make_unique<gradcut_real_time>(gradcut_real_time{
        RealTimeFunction(given(model, "the model")->program, function_settings(settings))});
  });
}

gradcut_status gradcut_real_time_warm_up(gradcut_real_time* function,
                                         const gradcut_tensor* const* inputs, size_t count) {
  return guarded([&] {
    given(function, "the function")->function.warm_up(tensors_of(inputs, count));
    function->inputs.reserve(count);
  });
}

gradcut_status gradcut_real_time_eval(gradcut_real_time* function,
                                      const gradcut_tensor* const* inputs, size_t input_count,
                                      gradcut_tensor* const* outputs, size_t output_count) {
  const gradcut_status status = guarded([&] {
    given(function, "the function");
    if (input_count > 0) given(inputs, "the list of inputs");
    const Destinations places(outputs, output_count, "output");
    for (const gradcut_tensor* input : std::span(inputs, input_count))
      function->inputs.push_back(input == nullptr ? Tensor() : input->tensor);
    places.fill(function->function.eval(function->inputs));
  });
  if (function != nullptr) function->inputs.clear();
  return status;
}

gradcut_status gradcut_real_time_publish(gradcut_real_time* function, const gradcut_model* model) {
  return guarded([&] {
    given(function, "the function")->function.publish(given(model, "the model")->program);
  });
}

void gradcut_real_time_free(gradcut_real_time* function) { delete function; }
