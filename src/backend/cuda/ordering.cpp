// Ops that depend on the order of the elements along an axis.

#include "backend/cuda/kernels.hpp"
#include "base/arithmetic.hpp"

namespace gradcut::backend::cuda {
namespace {

/// The offset of element `j` of the line `line` along an axis.
Code place_in_line(const Array& array, std::size_t axis, const char* line) {
  return fmt::format(
      "{} + j * {}",
      offset_of(line, without_axis(array.sizes(), axis), without_axis(array.layout.strides, axis)),
      array.layout.strides[axis]);
}

}  // namespace

/// Selects in k rounds. Each round finds the best element that ranks after the previous round's.
void write_top_k(const CodegenStep& job) {
  const Array& x = job.in[0];
  const std::size_t axis = job.axis();
  const std::int64_t length = x.sizes()[axis];
  const std::int64_t lanes = length <= block_threads ? 32 : block_threads;
  KernelSource kernel;
  kernel.line("typedef Ranked<{0}> Entry; typedef First<{1}, {1}> Order;", working_type(x.dtype),
              job.get<attr::TopK>().largest);
  kernel.for_each_row(x.count() / length, lanes);
  kernel.line("Entry last = {{0, -1}};");
  kernel.line("for (I round = 0; round < {}; ++round) {{", job.out[0].sizes()[axis]);
  kernel.line("Entry best = {{0, -1}};");
  kernel.line("for (I j = lane; j < {}; j += {}) {{", length, lanes);
  kernel.line("const Entry entry = {{{}, j}};", kernel.load(x, place_in_line(x, axis, "row")));
  kernel.line("if (round == 0 || Order::precedes(last, entry)) best = Order::of(best, entry);");
  kernel.line("}}");
  kernel.line("last = across<Order, 1, {}>(best);", lanes);
  kernel.line("if (const I j = round; lane == 0) {{");
  kernel.store(job.out[0], place_in_line(job.out[0], axis, "row"), "last.place");
  job.launches.add(kernel);
}

/// Each thread scans one line. If there are only a few long lines, each is cut into pieces, whose
/// sums are computed first.
void write_cumsum(const CodegenStep& job) {
  const Array& x = job.in[0];
  const std::size_t axis = job.axis();
  const std::int64_t length = x.sizes()[axis];
  const std::int64_t lines = x.count() / length;
  const bool is_cut = length > 2 * block_threads && lines < 16 * block_threads;
  const std::int64_t piece = is_cut ? ceil_div(length, block_threads) : length;
  const DType wide = is_float(x.dtype) ? f64 : u64;
  KernelSource kernel;
  const auto open_piece = [&] {
    kernel.line("for (I visit = lane * {0}; visit < (lane + 1) * {0} && visit < {1}; ++visit) {{",
                piece, length);
    kernel.line("const I j = {};",
                job.get<attr::Cumsum>().reverse ? fmt::format("{} - visit", length - 1) : "visit");
    kernel.line("total += {};", kernel.load(x, place_in_line(x, axis, "row")));
  };
  kernel.for_each_row(lines, is_cut ? block_threads : 1);
  kernel.line("{} total = 0;", working_type(wide));
  if (is_cut) {
    open_piece();
    kernel.line("}}");
    kernel.line("__shared__ {} sums[{}];", working_type(wide), block_threads);
    kernel.line("sums[lane] = total, total = 0;");
    kernel.line("__syncthreads();");
    kernel.line("for (I earlier = 0; earlier < lane; ++earlier) total += sums[earlier];");
    kernel.line("__syncthreads();");
  }
  open_piece();
  kernel.store(job.out[0], place_in_line(job.out[0], axis, "row"), "total", wide);
  job.launches.add(kernel);
}

/// The elements of each group are linked into a list, and each element walks its group's list. The
/// time is quadratic in a group's size. `ops/products.cpp` explains the terms.
void write_product_of_others(const CodegenStep& job) {
  const std::int64_t count = job.out[0].count();
  const std::size_t directions = job.in.size() - 2;
  const Array heads = job.launches.temporary(u64, {count});
  const Array links = job.launches.temporary(u64, {count});
  const auto head = [&](KernelSource& kernel) {
    return kernel.element(heads, fmt::format("(u64){} % {}", kernel.load(job.in[1], "i"), count));
  };
  std::array<KernelSource, 3> kernels;
  for (KernelSource& kernel : kernels) kernel.for_each(count);
  auto& [clear, link, walk] = kernels;
  clear.store(heads, "i", "0");
  link.store(links, "i", fmt::format("atomicExch(&{}, (u64)i + 1)", head(link)));
  walk.line("double terms[{}] = {{1}};", 1 << directions);
  walk.line("for (I j = (I){} - 1; j >= 0; j = (I){} - 1) {{", head(walk), walk.load(links, "j"));
  walk.line("if (j == i || {} != {}) continue;", walk.load(job.in[1], "i"),
            walk.load(job.in[1], "j"));
  walk.line("for (int subset = {}; subset >= 0; --subset) {{", (1 << directions) - 1);
  walk.line("terms[subset] *= {};", walk.load(job.in[0], "j"));
  for (std::size_t d = 0; d < directions; ++d)
    walk.line("if (subset & {0}) terms[subset] += terms[subset ^ {0}] * {1};", 1 << d,
              walk.load(job.in[2 + d], "j"));
  walk.line("}}");
  walk.line("}}");
  walk.store(job.out[0], "i", fmt::format("terms[{}]", (1 << directions) - 1), f64);
  for (const KernelSource& kernel : kernels) job.launches.add(kernel);
}

}  // namespace gradcut::backend::cuda
