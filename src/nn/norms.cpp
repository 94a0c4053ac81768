#include "gradcut/nn/norms.hpp"

#include "gradcut/functional.hpp"
#include "gradcut/program.hpp"
#include "nn/sizing.hpp"

namespace gradcut::nn {
namespace {

constexpr double usual_epsilon = 1e-5;

Tensor filled_if(bool wanted, const Ints& sizes, double value) {
  return wanted ? full(Sizes(sizes), value) : Tensor();
}

}  // namespace

BatchNorm::BatchNorm(std::int64_t channels, const BatchNormLayerOptions& options)
    : weight(options.affine ? add_lazy_parameter("weight") : add_parameter("weight", {})),
      bias(options.affine ? add_lazy_parameter("bias") : add_parameter("bias", {})),
      running_mean(options.track_running_stats ? add_lazy_buffer("running_mean")
                                               : add_buffer("running_mean", {})),
      running_var(options.track_running_stats ? add_lazy_buffer("running_var")
                                              : add_buffer("running_var", {})),
      num_batches_tracked(add_buffer("num_batches_tracked",
                                     options.track_running_stats ? zeros({}, i64) : Tensor())),
      options_(options) {
  if (channels != lazy) size_for(channels);
}

void BatchNorm::size_for(std::int64_t channels) {
  require_size("BatchNorm", "number of channels", channels);
  for (Parameter* vector : {&weight, &bias, &running_mean, &running_var}) {
    if (vector->is_lazy())
      vector->set(full({channels}, vector == &weight || vector == &running_var ? 1 : 0));
  }
}

void BatchNorm::initialise(const Values& inputs) {
  if (weight.is_lazy() || bias.is_lazy() || running_mean.is_lazy() || running_var.is_lazy())
    size_for(size_from("BatchNorm", inputs, 1));
}

Value BatchNorm::forward(Value x) {
  const Value scale = weight;
  const Value offset = bias;
  const Value mean = running_mean;
  const Value variance = running_var;
  if (is_training() && options_.track_running_stats) {
    const Value count = num_batches_tracked;
    current_program().update(count, current_program().updated(count) + 1);
  }
  return batch_norm(x, scale, offset, mean, variance,
                    {options_.momentum, options_.epsilon, !is_training()});
}

LayerNorm::LayerNorm(const Ints& sizes, const NormLayerOptions& options)
    : weight(add_parameter("weight", filled_if(options.affine, sizes, 1))),
      bias(add_parameter("bias", filled_if(options.affine && options.bias, sizes, 0))),
      dims_(std::ssize(sizes)),
      epsilon_(options.epsilon.value_or(usual_epsilon)) {}

Value LayerNorm::forward(Value x) { return layer_norm(x, weight, bias, {epsilon_, dims_}); }

RMSNorm::RMSNorm(const Ints& sizes, const NormLayerOptions& options)
    : weight(add_parameter("weight", filled_if(options.affine, sizes, 1))),
      dims_(std::ssize(sizes)),
      epsilon_(options.epsilon) {}

Value RMSNorm::forward(Value x) {
  // Narrower floats are normalised in float32.
  return rms_norm(x, weight, {epsilon_.value_or(x.dtype() == f64 ? 0x1p-52 : 0x1p-23), dims_});
}

GroupNorm::GroupNorm(std::int64_t groups, std::int64_t channels, const NormLayerOptions& options)
    : weight(add_parameter("weight", filled_if(options.affine, {channels}, 1))),
      bias(add_parameter("bias", filled_if(options.affine && options.bias, {channels}, 0))),
      groups_(require_size("GroupNorm", "number of groups", groups)),
      epsilon_(options.epsilon.value_or(usual_epsilon)) {
  require_size("GroupNorm", "number of channels", channels, groups);
}

Value GroupNorm::forward(Value x) { return group_norm(x, groups_, weight, bias, epsilon_); }

}  // namespace gradcut::nn
