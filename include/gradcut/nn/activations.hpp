// Modules without parameters, for use in containers. Within a `forward`, the plain functions serve
// as well.
#pragma once

#include <functional>

#include "gradcut/functional.hpp"
#include "gradcut/nn/module.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

/// Any function of one Value.
class Lambda : public Layer {
 public:
  explicit Lambda(std::function<Value(const Value&)> function);

 protected:
  Value forward(Value x) override;

 private:
  std::function<Value(const Value&)> function_;
};

/// The modules below call the functions of similar names, and are spelt as in PyTorch.
struct Identity : Lambda {
  Identity();
};
struct ReLU : Lambda {
  ReLU();
};
struct ReLU6 : Lambda {
  ReLU6();
};
struct LeakyReLU : Lambda {
  explicit LeakyReLU(double slope = 0.01);
};
struct ELU : Lambda {
  explicit ELU(double alpha = 1);
};
struct SELU : Lambda {
  SELU();
};
struct GELU : Lambda {
  explicit GELU(GeluForm form = GeluForm::erf);
};
struct SiLU : Lambda {
  SiLU();
};
struct Mish : Lambda {
  Mish();
};
struct Sigmoid : Lambda {
  Sigmoid();
};
struct Tanh : Lambda {
  Tanh();
};
struct Softplus : Lambda {
  Softplus();
};
struct Hardsigmoid : Lambda {
  Hardsigmoid();
};
struct Hardswish : Lambda {
  Hardswish();
};
struct Softmax : Lambda {
  explicit Softmax(std::int64_t axis = -1);
};
struct LogSoftmax : Lambda {
  explicit LogSoftmax(std::int64_t axis = -1);
};
struct Flatten : Lambda {
  explicit Flatten(std::int64_t first = 1, std::int64_t last = -1);
};
struct MaxPool : Lambda {
  explicit MaxPool(const Ints& window, const PoolOptions& options = {});
};
struct AvgPool : Lambda {
  explicit AvgPool(const Ints& window, const PoolOptions& options = {});
};
struct AdaptiveAvgPool : Lambda {
  explicit AdaptiveAvgPool(const Ints& sizes);
};
struct Upsample : Lambda {
  explicit Upsample(const Ints& factors, const ResizeOptions& options = {});
};

/// Dropout, which is active only in training.
class Dropout : public Layer {
 public:
  explicit Dropout(double probability = 0.5) : probability_(probability) {}

 protected:
  Value forward(Value x) override;

 private:
  double probability_;
};

}  // namespace gradcut::nn
#pragma GCC visibility pop
