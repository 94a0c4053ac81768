// The batched matrix product.
#include "base/dtypes.hpp"
#include "ops/call_site.hpp"
#include "ops/elementwise.hpp"

namespace gradcut {
namespace ops {
namespace {

Shape product_shape(const OpSignature& in) {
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
  return shape;
}

Types matmul_type(const OpSignature& in) {
  require_same_dtype(in, 0, 1);
  require_dtype(in, 0, Accepts::numbers);
  return {{in[0].dtype, product_shape(in)}};
}

Types mixed_matmul_type(const OpSignature& in) {
  for (std::size_t i = 0; i < 2; ++i) {
    if (in[i].dtype != f32 && !is_half(in[i].dtype))
      fail("it needs f32, f16 or bf16, not {}: use cast()", in.describe(i));
  }
  return {{f32, product_shape(in)}};
}

double matmul_cost(const OpSignature& in) {
  return 2 * ir::estimated_count(product_shape(in)) * ir::estimated_size(in[0].shape.back());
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
    // If one matrix serves the whole batch, the sum over the batch is folded into a single product.
    gradients[1] = b.rank() == 2 ? matmul(transpose(flatten(a, 0, -2)), flatten(g, 0, -2))
                                 : matmul(transpose(a), g);
  }
  if (call.wanted[0]) gradients[0] = matmul(g, transpose(b));
  return gradients;
}

}  // namespace

void define_matmul(OpList& ops) {
  ops.add(op::matmul,
          {.summary = "The matrix product over the last two dims; the others broadcast.",
           .min_operands = 2,
           .type = matmul_type,
           .kernel = matmul_kernel,
           .gradient = matmul_gradient,
           .cost = matmul_cost});
  ops.add(op::mixed_matmul,
          {.summary = "`matmul` in float32, of operands that may each be stored in 16 bits.",
           .min_operands = 2,
           .type = mixed_matmul_type,
           .cost = matmul_cost},
          {.decompose = [](const Values& in, const Attributes&) {
            return Values{matmul(cast(in[0], f32), cast(in[1], f32))};
          }});
}

}  // namespace ops

Value matmul(const Operand& a, const Operand& b) {
  const ops::CallSite site("matmul", {&a, &b});
  const DType dtype = site.common_dtype(a, b);
  const Value left = site.value(a, dtype);
  const Value right = site.value(b, dtype);
  if (right.rank() == 1) return squeeze(matmul(left, unsqueeze(right, {1})), {-1});
  if (left.rank() == 1) return squeeze(matmul(unsqueeze(left, {0}), right), {-2});
  return site.emit(op::matmul, {left, right});
}

}  // namespace gradcut
