#include "inspect/subject.hpp"

#include "ir/graph.hpp"
#include "runtime/variants.hpp"

namespace gradcut::inspect {
namespace {

CallKind kind_of(const Subject& subject) {
  if (has_backward(subject)) return CallKind::forward;
  return subject.eval ? CallKind::eval : CallKind::run;
}

Program with_own_state(Program program) {
  ir::Graph& graph = ir::Graph::of(program);
  for (const ir::Update& update : graph.updates) {
    Tensor& tensor = graph.sources[graph.values[update.state].source].tensor;
    if (tensor.defined()) tensor = tensor.clone();
  }
  return program;
}

}  // namespace

Program program_of_call(const Subject& subject) {
  return runtime::Variant(subject.program, kind_of(subject), subject.options.hooks).program;
}

CallRunner::CallRunner(const Subject& subject, const Options& options, std::vector<Tensor> inputs)
    : function_(with_own_state(subject.program), options),
      kind_(kind_of(subject)),
      inputs_(std::move(inputs)) {
  for (Tensor& input : inputs_) input = input.to(options.device);
}

void CallRunner::operator()() const {
  if (kind_ == CallKind::forward) {
    function_.forward(inputs_).tape.backward();
  } else if (kind_ == CallKind::eval) {
    function_.eval(inputs_);
  } else {
    function_.run(inputs_);
  }
  function_.synchronise();
}

}  // namespace gradcut::inspect
