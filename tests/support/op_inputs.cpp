#include <algorithm>
#include <numeric>

#include "support/op_cases.hpp"

namespace op_cases {

namespace gc = gradcut;

gc::Value Inputs::declare(const gc::Sizes& sizes,
                          const std::function<gc::Tensor(const gc::Sizes&)>& draw) {
  const Strides strides = sizes.empty() ? Strides::dense : strides_;
  const std::size_t last = sizes.size() - 1;
  gc::Sizes stored = sizes;
  if (strides == Strides::transposed) std::reverse(&stored[0], &stored[last] + 1);
  if (strides == Strides::padded) stored[last] += 3;
  if (strides == Strides::stepped) stored[last] *= 2;
  const gc::Tensor& tensor = tensors.emplace_back(draw(stored));
  const gc::Shape shape =
      symbolic_ ? gc::Shape(sizes.size(), gc::Dim::unknown()) : gc::to_shape(stored);
  gc::Value x = program.input("x" + std::to_string(tensors.size()), tensor.dtype(), shape);
  if (strides == Strides::padded) return gc::slice(x, -1, 1, -2);
  if (strides == Strides::stepped) return gc::slice(x, -1, 1, gc::to_end, 2);
  if (strides == Strides::reversed) return gc::slice(x, -1, -1, -gc::to_end, -1);
  if (strides == Strides::dense) return x;
  gc::Ints order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  return gc::permute(x, order);
}

gc::Value Inputs::any(const gc::Sizes& sizes, double low, double high) {
  if (dtype_ == gc::boolean) return truths(sizes);
  const double spread = gc::is_float(dtype_) ? 1 : 5;
  return declare(sizes, [&](const gc::Sizes& stored) {
    return random_.uniform(stored, low * spread, high * spread, gc::f64).to(dtype_);
  });
}

gc::Value Inputs::indices(const gc::Sizes& sizes, std::int64_t low, std::int64_t high) {
  return declare(sizes,
                 [&](const gc::Sizes& stored) { return random_.integers(stored, low, high); });
}

gc::Value Inputs::truths(const gc::Sizes& sizes) {
  return declare(sizes, [&](const gc::Sizes& stored) {
    return random_.integers(stored, 0, 2).to(gc::boolean);
  });
}

Inputs Case::instance(Scale scale, gc::DType dtype, Strides strides, bool symbolic) const {
  Inputs inputs(scale, dtype, strides, symbolic);
  inputs.program.output("y", build(inputs));
  return inputs;
}

double tolerance(gc::DType given, gc::DType result) {
  if (!gc::is_float(result)) return 0;
  if (given == gc::bf16 || result == gc::bf16) return 2e-2;
  if (given == gc::f16 || result == gc::f16) return 3e-3;
  return given == gc::f64 && result == gc::f64 ? 1e-13 : 5e-6;
}

const gc::Options& oracle() {
  static const gc::Options options{.device = gc::Device("reference"),
                                   .save_policy = gc::SavePolicy::all,
                                   .seed = 0,
                                   .passes = gc::Passes::none()};
  return options;
}

}  // namespace op_cases
