// Runs one case on the weights and inputs that oracle.py wrote, and writes what it gets.
// Usage: oracle_runner CASE GIVEN FOUND

#include <iostream>

#include "oracle/cases.hpp"
#include "tool/workloads.hpp"

namespace {

namespace gc = gradcut;
using Tensors = std::map<std::string, gc::Tensor>;

Tensors under(const std::string& prefix, const Tensors& all) {
  Tensors found;
  for (const auto& [name, tensor] : all) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = tensor;
  }
  return found;
}

/// Floating-point inputs are parameters, so that they are trained too.
tool::Workload from_case(const oracle::Case& layer, const Tensors& given) {
  tool::Workload workload{layer.model, {}, {}};
  gc::Program& program = workload.program;
  gc::Values inputs;
  for (const auto& [name, tensor] : under("input.", given)) {
    inputs.push_back(gc::is_float(tensor.dtype()) ? program.parameter(name, tensor)
                                                  : program.buffer(name, tensor));
  }
  gc::Value loss = program.constant(gc::scalar(0.0F));
  for (int i = 0; const gc::Value& output : layer.run(inputs)) {
    const std::string number = std::to_string(i++);
    program.output("y" + number, output);
    loss += gc::mse_loss(output, program.constant(given.at("target." + number)));
  }
  program.output("loss", loss);
  return workload;
}

tool::Workload prepare(const std::string& name, const Tensors& given) {
  const std::map<std::string, oracle::Case> cases = oracle::cases();
  if (const auto found = cases.find(name); found != cases.end()) {
    found->second.model->load_state_dict(under("state.", given));
    return from_case(found->second, given);
  }
  tool::Workload workload = tool::make_workload(name);
  workload.model->load_state_dict(under("state.", given));
  workload.batch.clear();
  for (const auto& entry : under("input.", given)) workload.batch.push_back(entry.second);
  return workload;
}

Tensors measure(const tool::Workload& workload, double rate) {
  Tensors found;
  const auto record = [&](const std::string& prefix, const gc::Results& results) {
    for (const std::string& name : results.names()) {
      if (results[name].defined()) found[prefix + name] = results[name];
    }
  };
  auto [outputs, tape] = gc::Function(workload.program).forward(workload.batch);
  record("output.", outputs);
  record("gradient.", tape.backward({{"loss", gc::scalar(1.0F)}}));
  for (const auto& [name, buffer] : workload.model->buffers())
    found["buffer." + name] = buffer.tensor().clone();

  const gc::Function step(gc::training_step(workload.program, "loss", gc::Adam{.rate = rate}));
  record("eval.", step.eval(workload.batch));
  for (int i = 0; i < 10; ++i)
    found["step." + std::to_string(i)] = step.run(workload.batch)["loss"];
  return found;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw gc::Error("usage: oracle_runner CASE GIVEN FOUND");
  const Tensors given = gc::load_safetensors(argv[2]);
  gc::save_safetensors(measure(prepare(argv[1], given), given.at("rate").item()), argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
