// Products and their derivatives of every order, none of which divides by a factor.
//
// `product_of_others(x, groups, d1, ..., dk)` is the product of the other factors in each element's
// group, differentiated along the directions d1 to dk. Its gradient is the same op with one more
// direction, or with one replaced. The kernel multiplies numbers of the form
// x + e1*d1 + ... + ek*dk, where each e squares to zero, and keeps the term in e1*...*ek.
#include "ops/products.hpp"

#include <algorithm>
#include <numeric>

#include "ops/call_site.hpp"
#include "ops/reduce.hpp"

namespace gradcut {
namespace ops {
namespace {

constexpr std::size_t most_directions = 6;

/// One coefficient for each subset of the directions.
using Terms = std::span<double>;

void multiply_by_factor(Terms terms, const KernelCall& call, std::int64_t element) {
  const auto read = [&](std::size_t operand) {
    return load<double>(call.inputs[operand], element * call.inputs[operand].strides[0]);
  };
  for (std::size_t subset = terms.size(); subset-- > 0;) {
    terms[subset] *= read(0);
    for (std::size_t d = 0; (subset >> d) != 0; ++d) {
      if (((subset >> d) & 1) != 0) terms[subset] += terms[subset ^ (1U << d)] * read(2 + d);
    }
  }
}

void product_of_others_kernel(KernelCall& call) {
  const View& groups = call.inputs[1];
  const auto count = static_cast<std::size_t>(groups.sizes[0]);
  const std::size_t width = std::size_t{1} << (call.inputs.size() - 2);
  const std::span order(reinterpret_cast<std::int64_t*>(call.workspace.data()), count);
  const Terms prefixes(reinterpret_cast<double*>(order.data() + count), count * width);
  const auto group_of = [&](std::int64_t i) {
    return load<std::int64_t>(groups, i * groups.strides[0]);
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t i) { return std::pair(group_of(i), i); });

  std::array<double, std::size_t{1} << most_directions> storage{};
  const Terms running(storage.data(), width);
  const auto restart_unless_same_group = [&](std::size_t place, std::size_t neighbour) {
    if (neighbour < count && group_of(order[neighbour]) == group_of(order[place])) return;
    std::ranges::fill(running, 0);
    running[0] = 1;
  };
  for (std::size_t place = 0; place < count; ++place) {
    restart_unless_same_group(place, place - 1);
    std::ranges::copy(running, &prefixes[place * width]);
    multiply_by_factor(running, call, order[place]);
  }
  for (std::size_t place = count; place-- > 0;) {
    restart_unless_same_group(place, place + 1);
    double top = 0;
    for (std::size_t subset = 0; subset < width; ++subset) {
      top += prefixes[place * width + subset] * running[(width - 1) ^ subset];
    }
    store(call.outputs[0], order[place], top);
    multiply_by_factor(running, call, order[place]);
  }
}

Types product_of_others_type(const OpSignature& in) {
  require_dtype(in, 0, Accepts::floats);
  require_dtype(in, 1, Accepts::integers);
  if (in[0].shape.size() != 1 || !maybe_equal(in[0].shape, in[1].shape)) {
    fail("{} and {} must be vectors of one length", in.describe(0), in.describe(1));
  }
  for (std::size_t i = 2; i < in.size(); ++i) require_same_type(in, 0, i);
  return {in[0]};
}

Values product_of_others_gradient(const GradientCall& call) {
  Values gradients(call.inputs.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!call.wanted[i]) continue;
    Values operands = call.inputs;
    (i == 0 ? operands.emplace_back() : operands[i]) = call.seeds[0];
    gradients[i] = emit(op::product_of_others, operands);
  }
  return gradients;
}

Values prod_gradient(const GradientCall& call) {
  const Value& x = call.inputs[0];
  const Value groups =
      broadcast_like(with_kept_dims(iota_like(call.outputs[0]), call.attributes), x);
  const Value others = reshape_like(product_of_others(flatten(x), flatten(groups)), x);
  return {with_kept_dims(call.seeds[0], call.attributes) * others};
}

}  // namespace

Value product_of_others(const Value& factors, const Value& groups) {
  return emit(op::product_of_others, {factors, groups});
}

void define_products(OpList& ops) {
  const auto multiply = [](auto a, auto b) { return wrapping(a) * wrapping(b); };
  add_reduction(ops, op::prod,
                {"The product.", 1, scalar_function<Accepts::all>(multiply), prod_gradient},
                Accepts::numbers);
  ops.add(op::product_of_others,
          {.summary = "The product of the other factors in each group, and its derivatives.",
           .min_operands = 2,
           .max_operands = 2 + most_directions,
           .type = product_of_others_type,
           .kernel = product_of_others_kernel,
           .gradient = product_of_others_gradient,
           .cost = per_element(100),
           .workspace = [](const OpSignature& in) {
             const std::int64_t words = 1 + (std::int64_t{1} << (in.size() - 2));
             return byte_count({f64, {in[0].shape[0], words}});
           }});
}

}  // namespace ops

Value prod(const Operand& x, const Ints& axes, bool keep_dims) {
  return ops::reduce(op::prod, x, axes, keep_dims);
}

}  // namespace gradcut
