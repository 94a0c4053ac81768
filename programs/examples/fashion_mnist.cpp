// Trains a perceptron on Fashion-MNIST.
// Usage: fashion_mnist FOLDER [EPOCHS] [MODEL.json]
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>

#include <gradcut/gradcut.hpp>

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

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw gc::Error("usage: fashion_mnist FOLDER [EPOCHS] [MODEL.json]");
  const auto read = [&](const std::string& part) {
    const std::string stem = argv[1] + ("/" + part);
    return gc::dataset({{"images", gc::load_idx(stem + "-images-idx3-ubyte.gz")},
                        {"labels", gc::load_idx(stem + "-labels-idx1-ubyte.gz")}});
  };
  const gc::Data data = read("train");
  gc::Random random(0);
  const gc::Program model = perceptron(random);

  const auto start = std::chrono::steady_clock::now();
  gc::train(model, data,
            {.optimiser = gc::Adam{.rate = 2e-3},
             .schedule = {.decay = gc::LinearDecay{}},
             .epochs = argc > 2 ? std::stoi(argv[2]) : 10,
             .batch = 128,
             .callbacks = {gc::progress_bar(std::cerr, isatty(STDERR_FILENO) != 0)}});
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  if (argc > 3) gc::save(model, argv[3]);
  const gc::Metrics test = gc::evaluate(model, read("t10k"), 1000);
  std::cout << std::fixed << std::setprecision(1) << "trained in " << time.count() << " s\n"
            << "test accuracy " << 100 * test.at("accuracy") << "%\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
