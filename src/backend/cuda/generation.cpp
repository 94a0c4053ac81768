// Ops that make numbers from positions: counts and random numbers.

#include "backend/cuda/kernels.hpp"
#include "base/arithmetic.hpp"
#include "ops/random.hpp"

namespace gradcut::backend::cuda {

void write_counting(const Job& job) {
  Routine routine;
  routine.for_each(job.out[0].count());
  routine.store(
      job.out[0], "i",
      job.node.is("iota")
          ? "i"
          : fmt::format("{}ull", static_cast<std::uint64_t>(job.get<Shape>("shape")[0].size())));
  job.script.add(routine);
}

void write_random(const Job& job) {
  const Array& key = job.in[0];
  const Array& out = job.out[0];
  Routine routine;
  routine.for_each(ceil_div<std::int64_t>(out.count(), 4));
  routine.line("const Words words = philox({}, {}ull | i, {});", routine.load(key, "0"),
               ops::first_counter(job.node.attributes),
               routine.load(key, std::to_string(key.layout.strides[0])));
  routine.line("for (I j = 0; j < 4 && 4 * i + j < {}; ++j) {{", out.count());
  routine.store(out, "4 * i + j",
                job.node.is("uniform") ? "(float)(words.at[j] >> 8) * 0x1p-24f"
                                       : "words.at[2 * j] | (u64)words.at[2 * j + 1] << 32");
  job.script.add(routine);
}

}  // namespace gradcut::backend::cuda
