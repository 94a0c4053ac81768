// The batched matrix product.
#include "ops/elementwise.hpp"
#include "ops/op_builder.hpp"

namespace gradcut {
namespace ops {
namespace {

Types matmul_type(const OpSignature& in) {
  require_same_dtype(in, 0, 1);
  require_dtype(in, 0, Accepts::numbers);
  const Shape& a = in[0].shape;
  const Shape& b = in[1].shape;
  const auto refuse = [&](const std::string& reason) {
    fail("cannot multiply {} by {}: {}", in.describe(0), in.describe(1), reason);
  };
  if (a.size() < 2 || b.size() < 2) refuse("each needs two dims or more");
  if (!maybe_equal(a.back(), b.end()[-2])) {
    refuse(to_string(a.back()) + " is not " + to_string(b.end()[-2]));
  }
  const std::optional<Shape> batch =
      broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  if (!batch) refuse("their leading dims do not broadcast");
  Shape shape = batch.value_or(Shape());
  shape.push_back(a.end()[-2]);
  shape.push_back(b.back());
  return {{in[0].dtype, shape}};
}

void matmul_kernel(KernelCall& call) {
  const View& a = call.inputs[0];
  const View& b = call.inputs[1];
  const View& out = call.outputs[0];
  const std::size_t rank = out.sizes.size();
  std::array strides{broadcast_strides(a.sizes, a.strides, out.sizes),
                     broadcast_strides(b.sizes, b.strides, out.sizes), out.strides};
  const std::int64_t a_step = std::exchange(strides[0][rank - 1], 0);
  const std::int64_t b_step = std::exchange(strides[1][rank - 2], 0);
  with_wide_type(out.dtype, [&]<class Wide>(Wide) {
    for_each_position(out.sizes, strides, [&](const auto& at) {
      auto total = wrapping(Wide{});
      for (std::int64_t k = 0; k < a.sizes.back(); ++k) {
        total += wrapping(load<Wide>(a, at[0] + k * a_step)) *
                 wrapping(load<Wide>(b, at[1] + k * b_step));
      }
      store(out, at[2], static_cast<Wide>(total));
    });
  });
}

Values matmul_gradient(const GradientCall& call) {
  const Value& a = call.inputs[0];
  const Value& b = call.inputs[1];
  const Value& g = call.seeds[0];
  Values gradients(2);
  if (call.wanted[1]) {
    // For one matrix that serves every batch, the sum over batches is part of a single product.
    gradients[1] = b.rank() == 2 ? matmul(transpose(flatten(a, 0, -2)), flatten(g, 0, -2))
                                 : matmul(transpose(a), g);
  }
  if (call.wanted[0]) gradients[0] = matmul(g, transpose(b));
  return gradients;
}

}  // namespace

void define_matmul(OpList& ops) {
  ops.add({.name = "matmul",
           .summary = "The matrix product over the last two dims; the others broadcast.",
           .min_operands = 2,
           .type = matmul_type,
           .kernel = matmul_kernel,
           .gradient = matmul_gradient,
           .cost = [](const OpSignature& in) {
             return 2 * ir::estimated_count(matmul_type(in)[0].shape) *
                    ir::estimated_size(in[0].shape.back());
           }});
}

}  // namespace ops

Value matmul(const Operand& a, const Operand& b) {
  const ops::Site site("matmul", {&a, &b});
  const DType dtype = site.common_dtype(a, b);
  const Value left = site.value(a, dtype);
  const Value right = site.value(b, dtype);
  if (right.rank() == 1) return squeeze(matmul(left, unsqueeze(right, {1})), {-1});
  if (left.rank() == 1) return squeeze(matmul(unsqueeze(left, {0}), right), {-2});
  return site.emit({left, right});
}

}  // namespace gradcut
