// Trains a character-level GPT on a text file, and writes some text of its own.
// Usage: gpt FILE [STEPS]

#include <fstream>
#include <iterator>

#include <gradcut/gradcut.hpp>

#include "example.hpp"
#include "progress.hpp"

namespace gc = gradcut;
namespace nn = gc::nn;

namespace {

constexpr std::int64_t context = 48;
constexpr std::int64_t width = 96;

struct Block : nn::Module {
  nn::RMSNorm& norm1 = add("norm1", nn::RMSNorm(width));
  nn::MultiheadAttention& attention =
      add("attention",
          nn::MultiheadAttention(width, 4, {.causal = true, .rotary = gc::RotaryOptions{}}));
  nn::RMSNorm& norm2 = add("norm2", nn::RMSNorm(width));
  nn::Linear& up = add("up", nn::Linear(width, 4 * width));
  nn::Linear& down = add("down", nn::Linear(4 * width, width));

  gc::Value forward(gc::Value x) override {
    x += attention(norm1(x));
    return x + down(gc::gelu(up(norm2(x))));
  }
};

void run(const CommandLine& command) {
  std::ifstream file(command.words.empty() ? "" : command.words[0], std::ios::binary);
  std::vector<std::uint8_t> text(std::istreambuf_iterator<char>(file), {});
  if (std::ssize(text) <= context)
    throw gc::Error("usage: gpt FILE [STEPS], with a file of some length");

  nn::Sequential gpt(nn::Embedding(256, width), Block(), Block(), Block(), nn::RMSNorm(width),
                     nn::Linear(width, 256));
  const auto loss = [&](const gc::Value& corpus, const gc::Value& starts) {
    const gc::Value places = starts[{gc::all, gc::new_axis}] + gc::arange(context);
    return gc::cross_entropy(gpt(corpus[places]), corpus[places + 1]);
  };
  const gc::Tensor corpus = gc::tensor(text);
  const gc::Function step(
      gc::training_step(gc::trace(loss, corpus, gc::Type{gc::i64, {16}}), gc::Adam{.rate = 2e-3}));
  gc::Random random(0);
  double last = 0;
  for (int done = 1, steps = command.number(1, 1000); done <= steps; ++done) {
    last = step.run({corpus, random.integers({16}, 0, corpus.count() - context)})[0].item();
    show_progress("training", done, steps, last);
  }

  const auto sample = gc::compile([&](const gc::Value& tokens) {
    const gc::Value logits = gpt(tokens)[-1] / 0.7;
    return gc::argmax(logits - gc::log(-gc::log(gc::uniform_like(logits))));  // Gumbel's trick
  });
  text.resize(context);
  for (int i = 0; i < 200; ++i)
    text.push_back(
        static_cast<std::uint8_t>(sample(gc::tensor(text).slice(0, -context, gc::to_end)).item()));
  std::cout << std::string(text.begin(), text.end()) << "\n\nlast loss " << last << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, run); }
