// Ops that generate numbers from positions: iota, dim and random numbers.

#include "backend/cuda/kernels.hpp"
#include "base/arithmetic.hpp"
#include "ops/random.hpp"

namespace gradcut::backend::cuda {

void write_counting(const CodegenStep& job) {
  KernelSource kernel;
  kernel.for_each(job.out[0].count());
  kernel.store(job.out[0], "i",
               job.node.is(op::iota)
                   ? "i"
                   : fmt::format("{}ull", static_cast<std::uint64_t>(
                                              job.get<attr::ResultShape>().shape[0].size())));
  job.launches.add(kernel);
}

void write_random(const CodegenStep& job) {
  const Array& key = job.in[0];
  const Array& out = job.out[0];
  KernelSource kernel;
  kernel.for_each(ceil_div<std::int64_t>(out.count(), 4));
  kernel.line("const Words words = philox({}, {}ull | i, {});", kernel.load(key, "0"),
              ops::first_counter(job.node.attributes),
              kernel.load(key, std::to_string(key.layout.strides[0])));
  kernel.line("for (I j = 0; j < 4 && 4 * i + j < {}; ++j) {{", out.count());
  kernel.store(out, "4 * i + j",
               job.node.is(op::uniform) ? "(float)(words.at[j] >> 8) * 0x1p-24f"
                                        : "words.at[2 * j] | (u64)words.at[2 * j + 1] << 32");
  job.launches.add(kernel);
}

}  // namespace gradcut::backend::cuda
