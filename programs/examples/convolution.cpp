// Trains a convolutional network on Fashion-MNIST.
// Usage: convolution FOLDER [STEPS]

#include <map>

#include <gradcut/gradcut.hpp>

#include "example.hpp"
#include "progress.hpp"

namespace gc = gradcut;
namespace nn = gc::nn;

namespace {

nn::Sequential stage(std::int64_t channels) {
  return nn::Sequential(nn::Conv2d(nn::lazy, channels, 3, {.padding = {1}, .bias = false}),
                        nn::BatchNorm(channels), nn::ReLU(), nn::MaxPool({2}));
}

void run(const CommandLine& command) {
  if (command.words.empty()) throw gc::Error("usage: convolution FOLDER [STEPS]");
  const auto read = [&](const std::string& name) {
    return gc::load_idx(command.words[0] + "/" + name);
  };
  const gc::Tensor images = read("train-images-idx3-ubyte.gz");
  const gc::Tensor labels = read("train-labels-idx1-ubyte.gz");

  nn::Sequential net(stage(16), stage(32), nn::Flatten(), nn::Dropout(0.2),
                     nn::Linear(nn::lazy, 10));
  const auto judge = [&](const gc::Value& pixels, const gc::Value& classes) {
    const gc::Value logits = net(gc::unsqueeze(pixels, {1}) / 255);
    return std::map<std::string, gc::Value>{{"loss", gc::cross_entropy(logits, classes)},
                                            {"accuracy", gc::mean(gc::argmax(logits) == classes)}};
  };
  const gc::Program program =
      gc::trace(judge, gc::Type{gc::u8, {"batch", 28, 28}}, gc::Type{gc::u8, {"batch"}});
  const gc::Function step(gc::training_step(program, "loss", gc::Adam{.rate = 2e-3}));

  const int steps = command.number(1, 2000);
  for (int done = 1; done <= steps; ++done) {
    const std::int64_t first = (done - 1) * 50 % labels.count();
    const gc::Results results =
        step.run({images.slice(0, first, first + 50), labels.slice(0, first, first + 50)});
    show_progress("training", done, steps, results["loss"].item());
  }
  const gc::Results test = step.eval({read("t10k-images-idx3-ubyte.gz").slice(0, 0, 2000),
                                      read("t10k-labels-idx1-ubyte.gz").slice(0, 0, 2000)});
  std::cout << "test accuracy " << test["accuracy"].item() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, run); }
