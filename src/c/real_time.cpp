#include "base/fail.hpp"
#include "base/storage.hpp"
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

namespace {

void deliver(const Results& results, std::span<gradcut_tensor* const> outputs) {
  if (outputs.size() != results.size()) {
    throw BadArgument(fmt::format("the model has {}, but there is room for {}",
                                  counted(results.size(), "output"), outputs.size()));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != nullptr && outputs[i]->tensor.sizes() != results[i].sizes()) {
      fail("the output {} is {}, so it cannot fill {}", printable(results.names()[i]),
           type_text(results[i]), type_text(outputs[i]->tensor));
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != nullptr) outputs[i]->tensor.copy_from(results[i]);
  }
}

}  // namespace

gradcut_status gradcut_real_time_create(const gradcut_model* model, const char* settings,
                                        gradcut_real_time** function) {
  return create(function, [&] {
    return std::make_unique<gradcut_real_time>(gradcut_real_time{
        RealTimeFunction(given(model, "the model")->program, function_settings(settings))});
  });
}

gradcut_status gradcut_real_time_eval(gradcut_real_time* function,
                                      const gradcut_tensor* const* inputs, size_t input_count,
                                      gradcut_tensor* const* outputs, size_t output_count) {
  const gradcut_status status = guarded([&] {
    given(function, "the function");
    if (input_count > 0) given(inputs, "the list of inputs");
    if (output_count > 0) given(outputs, "the list of outputs");
    for (const gradcut_tensor* input : std::span(inputs, input_count))
      function->inputs.push_back(input == nullptr ? Tensor() : input->tensor);
    deliver(function->function.eval(function->inputs), {outputs, output_count});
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
