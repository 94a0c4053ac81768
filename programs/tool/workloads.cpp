#include "tool/workloads.hpp"

#include <array>
#include <cmath>
#include <string_view>

#include "gradcut/gradcut.hpp"

namespace tool {
namespace {

namespace gc = gradcut;

class Builder {
 public:
  gc::Value data(const std::string& name, const gc::Tensor& tensor) {
    workload.batch.push_back(tensor);
    return workload.program.input(name, tensor.dtype(), gc::to_shape(tensor.sizes()));
  }

  /// With PyTorch's layout and initial weights.
  gc::Value linear(const gc::Value& x, std::int64_t width) {
    const std::string name = "fc" + std::to_string(++layers_);
    const std::int64_t inputs = x.dim(-1).size();
    const double bound = 1 / std::sqrt(static_cast<double>(inputs));
    gc::Program& program = workload.program;
    const gc::Value weight =
        program.parameter(name + ".weight", random.uniform({width, inputs}, -bound, bound));
    const gc::Value bias =
        program.parameter(name + ".bias", random.uniform({width}, -bound, bound));
    return gc::matmul(x, gc::transpose(weight)) + bias;
  }

  Workload workload;
  gc::Random random{0};

 private:
  int layers_ = 0;
};

gc::Value tiny(Builder& b) {
  gc::Value x = b.data("x", b.random.normal({32, 16}));
  x = gc::tanh(b.linear(x, 64));
  x = gc::tanh(b.linear(x, 64));
  const gc::Value error = b.linear(x, 4) - b.data("y", b.random.normal({32, 4}));
  return gc::mean(error * error);
}

gc::Value mlp(Builder& b) {
  gc::Value x = b.data("x", b.random.normal({128, 784}));
  x = gc::relu(b.linear(x, 512));
  x = gc::relu(b.linear(x, 512));
  x = b.linear(x, 10);
  return gc::cross_entropy(x, b.data("labels", b.random.integers({128}, 0, 10)));
}

struct Entry {
  std::string_view name;
  gc::Value (*loss)(Builder&);
};
constexpr std::array<Entry, 2> entries{{{"tiny", tiny}, {"mlp", mlp}}};

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.emplace_back(entry.name);
  return names;
}

Workload make_workload(const std::string& name) {
  for (const Entry& entry : entries) {
    if (entry.name != name) continue;
    Builder builder;
    builder.workload.program.output("loss", entry.loss(builder));
    return std::move(builder.workload);
  }
  throw gc::Error("there is no workload named " + name);
}

}  // namespace tool
