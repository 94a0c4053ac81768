// Adam's update as one kernel. Its hyperparameters are read on the GPU, so a replayed CUDA graph
// sees a new learning rate.

#include "backend/cuda/kernels.hpp"

namespace gradcut::backend::cuda {

void write_adam(const CodegenStep& job) {
  const DType dtype = job.in[0].dtype;
  const Code type = working_type(dtype);
  KernelSource kernel;
  const auto setting = [&](std::size_t operand) { return kernel.load(job.in[operand], "0"); };
  const auto element = [&](std::size_t operand) {
    return kernel.load(job.in[operand], offset_of("i", job.in[operand]));
  };
  kernel.line("__shared__ {} step_size, root_scale;", type);
  kernel.line("if (threadIdx.x == 0) step_size = {} / (1 - pow({}, {}));", setting(5), setting(6),
              setting(4));
  kernel.line("if (threadIdx.x == 32) root_scale = 1 / sqrt(1 - pow({}, {}));", setting(7),
              setting(4));
  kernel.line("__syncthreads();");
  kernel.line(
      "const {0} beta1 = {1}, rest1 = 1 - {1}, beta2 = {2}, rest2 = 1 - {2}, epsilon = {3};", type,
      setting(6), setting(7), setting(8));
  kernel.line("const {} kept = {};", type,
              job.in.size() > 9 ? fmt::format("1 - {} * {}", setting(5), setting(9)) : "1");
  // Launch fewer blocks, since each block computes the powers again.
  kernel.for_each(job.out[0].count(), 4);
  kernel.line("const {} weight = {}, g = {};", type, element(0), element(1));
  kernel.line("const {} mean = beta1 * {} + rest1 * g, square = beta2 * {} + rest2 * (g * g);",
              type, element(2), element(3));
  kernel.store(
      job.out[0], "i",
      fmt::format("weight * kept - step_size * (mean / ({}(square) * root_scale + epsilon))",
                  math("sqrt", dtype)));
  kernel.store(job.out[1], "i", "mean");
  kernel.store(job.out[2], "i", "square");
  job.launches.add(kernel);
}

}  // namespace gradcut::backend::cuda
