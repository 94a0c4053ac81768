#include "tool/workloads.hpp"

#include <array>
#include <string_view>

#include "gradcut/gradcut.hpp"

namespace tool {
namespace {

namespace gc = gradcut;
namespace nn = gc::nn;
using gc::Value;

template <class Model, class Loss>
Workload traced(Model model, const std::vector<gc::Tensor>& batch, const Loss& loss) {
  const auto shared = std::make_shared<Model>(std::move(model));
  return {
      shared,
      gc::trace([&](const gc::Values& data) { return loss(*shared, data).named("loss"); }, batch),
      batch};
}

Value classify(nn::Module& model, const gc::Values& data) {
  return gc::cross_entropy(model(data[0]), data[1]);
}

template <class Activation>
nn::Sequential perceptron(const gc::Ints& widths) {
  nn::Sequential layers;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) layers.push_back(Activation());
    layers.push_back(nn::Linear(widths[i - 1], widths[i]));
  }
  return layers;
}

Workload tiny(gc::Random& random) {
  return traced(perceptron<nn::Tanh>({16, 64, 64, 4}),
                {random.normal({32, 16}), random.normal({32, 4})},
                [](nn::Module& model, const gc::Values& data) {
                  return gc::mse_loss(model(data[0]), data[1]);
                });
}

Workload mlp(gc::Random& random) {
  return traced(perceptron<nn::ReLU>({784, 512, 512, 10}),
                {random.normal({128, 784}), random.integers({128}, 0, 10)}, classify);
}

Workload cnn(gc::Random& random) {
  nn::Sequential model;
  for (const std::int64_t channels : {32, 64}) {
    model.push_back(nn::Conv2d(nn::lazy, channels, 3, {.padding = {1}, .bias = false}));
    model.push_back(nn::BatchNorm(channels));
    model.push_back(nn::ReLU());
    model.push_back(nn::MaxPool({2}));
  }
  model.push_back(nn::Flatten());
  model.push_back(perceptron<nn::ReLU>({3136, 128, 10}));
  return traced(std::move(model), {random.normal({64, 1, 28, 28}), random.integers({64}, 0, 10)},
                classify);
}

struct Gpt : nn::Module {
  nn::Embedding& tokens = add("tokens", nn::Embedding(256, 128));
  nn::Embedding& positions = add("positions", nn::Embedding(64, 128));
  nn::Sequential& blocks = add("blocks", nn::Sequential());
  nn::LayerNorm& norm = add("norm", nn::LayerNorm(128));
  nn::Linear& head = add("head", nn::Linear(128, 256, {.bias = false}));

  Gpt() {
    const auto gelu = [](const Value& x) { return gc::gelu(x); };
    for (int i = 0; i < 4; ++i) {
      blocks.push_back(nn::TransformerBlock(128, 4,
                                            {.hidden = 512,
                                             .dropout = 0,
                                             .activation = gelu,
                                             .norm_first = true,
                                             .attention = {.causal = true}}));
    }
  }
  Value forward(Value x) override {
    return head(norm(blocks(tokens(x) + positions(gc::arange(x.dim(1))))));
  }
};

Workload gpt(gc::Random& random) {
  return traced(Gpt(), {random.integers({16, 64}, 0, 256), random.integers({16, 64}, 0, 256)},
                classify);
}

struct Lstm : nn::Module {
  nn::Linear& cell = add("cell", nn::Linear(156, 512));
  nn::Linear& head = add("head", nn::Linear(128, 10));

  Value forward(Value x) override {
    Value h = gc::filled({x.dim(0), 128}, 0);
    Value c = h;
    for (std::int64_t t = 0; t < x.dim(1).size(); ++t) {
      const gc::Values gates = gc::chunk(cell(gc::concat({x[{gc::all, t}], h}, 1)), 4, 1);
      c = gc::sigmoid(gates[1]) * c + gc::sigmoid(gates[0]) * gc::tanh(gates[2]);
      h = gc::sigmoid(gates[3]) * gc::tanh(c);
    }
    return head(h);
  }
};

Workload lstm(gc::Random& random) {
  return traced(Lstm(), {random.normal({32, 28, 28}), random.integers({32}, 0, 10)}, classify);
}

Workload pinn(gc::Random& random) {
  return traced(perceptron<nn::Tanh>({2, 64, 64, 64, 1}), {random.uniform({1024, 2})},
                [](nn::Module& model, const gc::Values& data) {
                  const Value& points = data[0];  // x and t
                  const Value u = model(points)[{gc::all, 0}];
                  const Value slopes = gc::gradient(u, points);
                  const Value u_x = slopes[{gc::all, 0}];
                  const Value u_xx = gc::gradient(u_x, points)[{gc::all, 0}];
                  return gc::mse_loss(slopes[{gc::all, 1}] + u * u_x - 0.01 * u_xx, 0);
                });
}

struct Entry {
  std::string_view name;
  Workload (*make)(gc::Random&);
};
constexpr std::array<Entry, 6> entries{
    {{"tiny", tiny}, {"mlp", mlp}, {"cnn", cnn}, {"gpt", gpt}, {"lstm", lstm}, {"pinn", pinn}}};

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.emplace_back(entry.name);
  return names;
}

Workload make_workload(const std::string& name) {
  gc::Random random(1);
  for (const Entry& entry : entries) {
    if (entry.name == name) return entry.make(random);
  }
  throw gc::Error("there is no workload named " + name);
}

}  // namespace tool
