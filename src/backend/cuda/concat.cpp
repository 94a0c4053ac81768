// Ops that put a tensor together from pieces.

#include <algorithm>

#include "backend/cuda/kernels.hpp"

namespace gradcut::backend::cuda {

/// One kernel copies several parts, with a thread for each element.
void write_concat(const CodegenStep& job) {
  constexpr std::size_t most_parts = 32;
  const Array& out = job.out[0];
  const std::size_t axis = job.axis();
  std::int64_t start = 0;
  for (std::size_t first = 0; first < job.in.size(); first += most_parts) {
    const std::span parts =
        std::span(job.in).subspan(first, std::min(most_parts, job.in.size() - first));
    std::int64_t total = 0;
    for (const Array& part : parts) total += part.count();
    KernelSource kernel;
    kernel.for_each(total);
    total = 0;
    for (const Array& part : parts) {
      kernel.line("if (const I j = i - {}; j >= 0 && j < {}) {{", total, part.count());
      kernel.store_bits(out,
                        fmt::format("{} + {}", start * out.layout.strides[axis],
                                    offset_of("j", part.sizes(), out.layout.strides)),
                        kernel.element(part, offset_of("j", part)));
      kernel.line("}}");
      total += part.count();
      start += part.sizes()[axis];
    }
    job.launches.add(kernel);
  }
}

void write_slice_update(const CodegenStep& job) {
  const Array& out = job.out[0];
  const Array& part = job.in[1];
  const std::size_t axis = job.axis();
  const auto& ends = job.get<attr::Slice>().range;
  const SliceRange range =
      resolve_slice(out.sizes()[axis], ends[0].size(), ends[1].size(), job.get<attr::Slice>().step);
  const std::int64_t step = range.count > 1 ? range.step : 1;
  Sizes strides = part.layout.strides;
  const std::int64_t along = std::exchange(strides[axis], 0);
  KernelSource kernel;
  kernel.for_each(out.count());
  kernel.line("const I distance = {} - {}, j = distance / {};",
              coordinate_of("i", out.sizes(), axis), range.first, step);
  const Code updated =
      kernel.element(part, fmt::format("{} + j * {}", offset_of("i", out.sizes(), strides), along));
  kernel.store_bits(
      out, "i",
      fmt::format("j * {} == distance && j >= 0 && j < {} ? {} : {}", step, range.count, updated,
                  kernel.element(job.in[0], offset_of("i", job.in[0]))));
  job.launches.add(kernel);
}

}  // namespace gradcut::backend::cuda
