// Trains a perceptron on Fashion-MNIST.
// Usage: fashion_mnist FOLDER [EPOCHS] [MODEL.json]
#include <chrono>
#include <cmath>
#include <iostream>

#include <gradcut/gradcut.hpp>

#include "progress.hpp"

namespace gc = gradcut;

namespace {

gc::Program perceptron(gc::Random& random) {
  gc::Program program;
  const auto linear = [&](const std::string& name, const gc::Value& x, std::int64_t width) {
    const std::int64_t inputs = x.dim(1).size();
    const auto weight =
        program.parameter(name + ".weight", random.normal({inputs, width}, 1 / std::sqrt(inputs)));
    return gc::matmul(x, weight) + program.parameter(name + ".bias", gc::zeros({width}));
  };
  const auto images = program.input("images", gc::u8, {"batch", 28, 28});
  const auto labels = program.input("labels", gc::u8, {"batch"});
  auto x = gc::flatten(images, 1) / 255;
  x = gc::relu(linear("fc1", x, 256));
  x = gc::relu(linear("fc2", x, 128));
  const auto logits = linear("fc3", x, 10);
  program.output("loss", gc::cross_entropy(logits, labels));
  program.output("accuracy", gc::mean(gc::argmax(logits) == labels));
  return program;
}

gc::Tensor pick_rows(const gc::Tensor& table, const gc::Tensor& rows) {
  gc::Sizes sizes = table.sizes();
  sizes[0] = rows.count();
  const gc::Tensor picked = gc::zeros(sizes, table.dtype());
  for (std::int64_t next = 0; const std::int64_t row : rows.read<std::int64_t>()) {
    picked.slice(0, next, next + 1).copy_from(table.slice(0, row, row + 1));
    ++next;
  }
  return picked;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw gc::Error("usage: fashion_mnist FOLDER [EPOCHS] [MODEL.json]");
  const auto read = [&](const std::string& name) { return gc::load_idx(argv[1] + ("/" + name)); };
  const gc::Tensor images = read("train-images-idx3-ubyte.gz");
  const gc::Tensor labels = read("train-labels-idx1-ubyte.gz");
  const int epochs = argc > 2 ? std::stoi(argv[2]) : 10;
  const std::int64_t batch = 128;
  const std::int64_t batches = (labels.count() + batch - 1) / batch;

  gc::Random random(0);
  const gc::Program model = perceptron(random);
  gc::Function step(gc::training_step(model, "loss", gc::Adam{}));  // it shares the model's weights

  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 0; epoch < epochs; ++epoch) {
    step.set_state("optimiser.rate", gc::scalar(2e-3 * (epochs - epoch) / epochs));
    const gc::Tensor order = random.permutation(labels.count());
    double total = 0;
    for (std::int64_t done = 1; done <= batches; ++done) {
      const gc::Tensor rows = order.slice(0, (done - 1) * batch, done * batch);
      total += step.run({pick_rows(images, rows), pick_rows(labels, rows)})["loss"].item();
      show_progress("epoch " + std::to_string(epoch + 1), done, batches,
                    total / static_cast<double>(done));
    }
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  if (argc > 3) gc::save(model, argv[3]);
  const gc::Results test =
      step.eval({read("t10k-images-idx3-ubyte.gz"), read("t10k-labels-idx1-ubyte.gz")});
  std::cout << std::fixed << std::setprecision(1) << "trained in " << time.count() << " s\n"
            << "test accuracy " << 100 * test["accuracy"].item() << "%\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
