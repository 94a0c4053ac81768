// Trains a convolutional network on Fashion-MNIST.
// Usage: convolution FOLDER [EPOCHS] [ROWS]

#include <unistd.h>

#include <gradcut/gradcut.hpp>

#include "example.hpp"

namespace gc = gradcut;
namespace nn = gc::nn;

namespace {

nn::Sequential stage(std::int64_t channels) {
  return nn::Sequential(nn::Conv2d(nn::lazy, channels, 3, {.padding = {1}, .bias = false}),
                        nn::BatchNorm(channels), nn::ReLU(), nn::MaxPool({2}));
}

void run(const CommandLine& command) {
  if (command.words.empty()) throw gc::Error("usage: convolution FOLDER [EPOCHS] [ROWS]");
  const auto read = [&](const std::string& part) {
    const auto first_rows = [&](const std::string& file) {
      return gc::load_idx(command.words[0] + "/" + part + file)
          .slice(0, 0, command.number(2, 60000));
    };
    return gc::dataset({{"pixels", first_rows("-images-idx3-ubyte.gz")},
                        {"labels", first_rows("-labels-idx1-ubyte.gz")}});
  };

  nn::Sequential net(stage(32), stage(64), nn::Flatten(), nn::Linear(nn::lazy, 128), nn::ReLU(),
                     nn::Dropout(0.3), nn::Linear(128, 10));
  gc::Program program;
  const gc::Value pixels = program.input("pixels", gc::u8, {"batch", 28, 28});
  const gc::Value labels = program.input("labels", gc::u8, {"batch"});
  const gc::Value logits = net(gc::unsqueeze(pixels, {1}) / 255);
  program.output("loss", gc::cross_entropy(logits, labels));
  program.output("accuracy", gc::mean(gc::argmax(logits) == labels));

  gc::train(program, read("train"),
            {.optimiser = gc::AdamW{.rate = 2e-3},
             .schedule = {.warm_up = 20, .decay = gc::CosineDecay{}},
             .epochs = command.number(1, 5),
             .batch = 64,
             .callbacks = {gc::progress_bar(std::cerr, isatty(STDERR_FILENO) != 0)}});
  std::cout << "test accuracy " << gc::evaluate(program, read("t10k"), 200).at("accuracy") << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, run); }
