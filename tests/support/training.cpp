#include "support/training.hpp"

#include <algorithm>

Problem::Problem(std::int64_t rows, bool noisy, std::int64_t hidden) {
  gc::Random random(0);
  const gc::Value x = model.input("x", gc::f32, {"batch", 5});
  const gc::Value first = model.parameter("first.weight", random.normal({hidden, 5}, 0.4));
  gc::Value h =
      gc::tanh(gc::linear(x, first, model.parameter("first.bias", random.normal({hidden}, 0.1))));
  if (noisy) {
    const gc::Value mean = model.buffer("mean", gc::zeros({hidden}));
    h = gc::dropout(gc::batch_norm(h, {}, {}, mean, model.buffer("variance", gc::ones({hidden}))),
                    0.2);
  }
  model.output("logits",
               gc::matmul(h, model.parameter("last.weight", random.normal({hidden, 3}, 0.1))));
  tensors["x"] = random.normal({rows, 5});
  tensors["labels"] = evaluate(
      {tensors["x"]}, [](const Values& in) { return gc::argmax(gc::slice(in[0], 1, 0, 3)); });
}

gc::Program Problem::objective() const {
  gc::Program program = model;
  for (const Values& state : {program.parameters(), program.buffers()}) {
    for (const gc::Value& value : state)
      program.set_state(value.name(), program.state(value.name()).clone());
  }
  const gc::Value logits = program.value("logits");
  const gc::Value labels = program.input("labels", gc::i64, {"batch"});
  program.clear_outputs();
  program.output("loss", gc::cross_entropy(logits, labels));
  program.output("accuracy", gc::mean(gc::argmax(logits) == labels));
  return program;
}

Names Problem::command(const TemporaryFolder& folder, const Names& more) const {
  gc::save(model, folder / "model.onnx");
  gc::save_tensors(tensors, folder / "data.npz");
  Names words{program_path("gradcut"), "train",  folder / "model.onnx", "--data",
              folder / "data.npz",     "--loss", "cross_entropy",       "--output",
              folder / "out.onnx"};
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

double state_distance(const gc::Program& a, const gc::Program& b) {
  double worst = 0;
  for (const Values& state : {a.parameters(), a.buffers()}) {
    for (const gc::Value& value : state)
      worst = std::max(worst, distance(a.state(value.name()), b.state(value.name())));
  }
  return worst;
}
