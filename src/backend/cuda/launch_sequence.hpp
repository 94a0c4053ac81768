// What one step does on the GPU: some kernels, and some of cuBLAS's products, in order.
#pragma once

#include <variant>

#include "backend/cuda/gemm.hpp"

namespace gradcut::backend::cuda {

class LaunchSequence final : public Kernel {
 public:
  /// The stream must outlive its runs. `origin` starts each of its errors.
  LaunchSequence(Stream& stream, std::string origin)
      : stream_(stream), origin_(std::move(origin)) {}

  /// Contiguous, in the step's workspace.
  Array temporary(DType dtype, const Sizes& sizes);
  void add(const KernelSource& kernel);
  void add(const Gemm& gemm) { actions_.emplace_back(gemm); }

  /// Compiles and loads the kernels of these sequences, which have one stream, as one module.
  static void link(std::span<LaunchSequence* const> sequences);

  void run(const Launch& launch, std::size_t phase, std::size_t task) const override;

 private:
  struct Call {
    Code text;
    std::vector<Array> arrays;
    std::array<unsigned, 2> grid;
    /// Absent if it takes no record of faults, and 0 if it only reads that.
    std::optional<std::uint64_t> error;
    CUfunction function = nullptr;
  };

  void run(const Call& call, const Launch& launch) const;

  Stream& stream_;
  std::string origin_;
  std::vector<std::variant<Call, Gemm>> actions_;
  std::shared_ptr<CUmod_st> module_;
};

/// The most arrays that a kernel may take.
inline constexpr std::size_t most_arrays = 120;

}  // namespace gradcut::backend::cuda
