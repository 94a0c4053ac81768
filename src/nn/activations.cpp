#include "gradcut/nn/activations.hpp"

#include "gradcut/error.hpp"

namespace gradcut::nn {

Lambda::Lambda(std::function<Value(const Value&)> function) : function_(std::move(function)) {
  if (!function_) throw Error("a Lambda needs a function");
}

Value Lambda::forward(Value x) { return function_(x); }

Identity::Identity() : Lambda([](const Value& x) { return x; }) {}
ReLU::ReLU() : Lambda([](const Value& x) { return relu(x); }) {}
ReLU6::ReLU6() : Lambda([](const Value& x) { return relu6(x); }) {}
SELU::SELU() : Lambda([](const Value& x) { return selu(x); }) {}
SiLU::SiLU() : Lambda([](const Value& x) { return silu(x); }) {}
Mish::Mish() : Lambda([](const Value& x) { return mish(x); }) {}
Sigmoid::Sigmoid() : Lambda([](const Value& x) { return sigmoid(x); }) {}
Tanh::Tanh() : Lambda([](const Value& x) { return tanh(x); }) {}
Softplus::Softplus() : Lambda([](const Value& x) { return softplus(x); }) {}
Hardsigmoid::Hardsigmoid() : Lambda([](const Value& x) { return hard_sigmoid(x); }) {}
Hardswish::Hardswish() : Lambda([](const Value& x) { return hard_swish(x); }) {}
LeakyReLU::LeakyReLU(double slope) : Lambda([=](const Value& x) { return leaky_relu(x, slope); }) {}
ELU::ELU(double alpha) : Lambda([=](const Value& x) { return elu(x, alpha); }) {}
GELU::GELU(GeluForm form) : Lambda([=](const Value& x) { return gelu(x, form); }) {}
Softmax::Softmax(std::int64_t axis) : Lambda([=](const Value& x) { return softmax(x, axis); }) {}
LogSoftmax::LogSoftmax(std::int64_t axis)
    : Lambda([=](const Value& x) { return log_softmax(x, axis); }) {}
Flatten::Flatten(std::int64_t first, std::int64_t last)
    : Lambda([=](const Value& x) { return flatten(x, first, last); }) {}
MaxPool::MaxPool(const Ints& window, const PoolOptions& options)
    : Lambda([=](const Value& x) { return max_pool(x, window, options); }) {}
AvgPool::AvgPool(const Ints& window, const PoolOptions& options)
    : Lambda([=](const Value& x) { return avg_pool(x, window, options); }) {}
AdaptiveAvgPool::AdaptiveAvgPool(const Ints& sizes)
    : Lambda([=](const Value& x) { return adaptive_avg_pool(x, sizes); }) {}
Upsample::Upsample(const Ints& factors, const ResizeOptions& options)
    : Lambda([=](const Value& x) { return upsample(x, factors, options); }) {}

Value Dropout::forward(Value x) { return is_training() ? dropout(x, probability_) : x; }

}  // namespace gradcut::nn
