// Fine-tunes a model to tell which of its three inputs is largest. Usage: tune MODEL.onnx
// TUNED.onnx
#include <algorithm>
#include <iostream>

#include <gradcut/gradcut.hpp>

namespace gc = gradcut;

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const gc::Tensor x = gc::Random(0).normal({256, 3});
  std::vector<std::int64_t> labels;
  for (auto row = x.read<float>(); !row.empty(); row = row.subspan(3))
    labels.push_back(std::ranges::max_element(row.first(3)) - row.begin());

  gc::onnx::Model file = gc::onnx::read_model(argv[1]);
  const gc::Program model = gc::onnx::import_model(file).program;
  gc::Program objective = model;
  objective.clear_outputs();
  objective.output("loss", gc::cross_entropy(objective.value("logits"),
                                             objective.input("labels", gc::i64, {"batch"})));
  gc::train(objective, gc::dataset({{"x", x}, {"labels", gc::tensor(labels)}}),
            {.optimiser = gc::Adam{.rate = 0.03}, .epochs = 20});
  gc::onnx::store_weights(model, file);
  gc::onnx::write_model(file, argv[2]);
  return 0;
} catch (const gc::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (...) {
  return 3;
}
