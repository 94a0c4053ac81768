#include "backend/cuda/launch_sequence.hpp"

#include "backend/cuda/compiler.hpp"
#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace gradcut::backend::cuda {
namespace {

std::string name_of(std::size_t number) { return fmt::format("gradcut_{}", number); }

std::shared_ptr<CUmod_st> load_module(Stream& stream, const Code& source) {
  const std::string image = compile(source, stream.gpu.architecture);
  const Gpu::ContextGuard use(stream.gpu);
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, image.c_str()), "load the kernels");
  // A stream that has been destroyed has already waited for its work.
  return stream.gpu.own(module, [user = stream.weak_from_this()](CUmodule loaded) {
    if (const std::shared_ptr<Queue> queue = user.lock()) queue->wait();
    driver().cuModuleUnload(loaded);
  });
}

}  // namespace

Array LaunchSequence::temporary(DType dtype, const Sizes& sizes) {
  const std::size_t first = round_up(workspace_bytes, alignment);
  workspace_bytes = checked_add(
      first, checked_mul(static_cast<std::size_t>(sizes.count()), element_bytes(dtype)));
  return {
      Array::workspace,
      dtype,
      {sizes, row_major_strides(sizes), static_cast<std::int64_t>(first / element_bytes(dtype))}};
}

void LaunchSequence::add(const KernelSource& kernel) {
  if (kernel.is_idle()) return;
  if (kernel.arrays.size() > most_arrays)
    fail("{}: a kernel cannot take {} arrays", origin_, kernel.arrays.size());
  Call call{kernel.text(), kernel.arrays, kernel.grid, {}};
  if (kernel.uses_fault()) call.error = 0;
  if (kernel.error) {
    const Gpu::ContextGuard use(stream_.gpu);
    call.error = stream_.number_for({origin_ + ": " + kernel.error->before, kernel.error->after});
  }
  actions_.emplace_back(std::move(call));
}

void LaunchSequence::link(std::span<LaunchSequence* const> sequences) {
  if (sequences.empty()) return;
  Stream& stream = sequences[0]->stream_;
  Code source = prelude;
  // Steps of the same shapes share a function.
  std::map<Code, std::size_t> numbers;
  std::vector<std::pair<Call*, std::size_t>> calls;
  bool has_products = false;
  for (LaunchSequence* launches : sequences) {
    for (auto& action : launches->actions_) {
      Call* const call = std::get_if<Call>(&action);
      has_products |= call == nullptr;
      if (call == nullptr) continue;
      const auto [entry, is_new] =
          numbers.try_emplace(std::exchange(call->text, {}), numbers.size());
      if (is_new)
        source += fmt::format("\nextern \"C\" __global__ void __launch_bounds__({}) {}{}",
                              block_threads, name_of(entry->second), entry->first);
      calls.emplace_back(call, entry->second);
    }
  }
  const std::shared_ptr<CUmod_st> module = calls.empty() ? nullptr : load_module(stream, source);
  const Gpu::ContextGuard use(stream.gpu);
  for (const auto& [call, number] : calls)
    check(driver().cuModuleGetFunction(&call->function, module.get(), name_of(number).c_str()),
          "find a kernel");
  for (LaunchSequence* launches : sequences) launches->module_ = module;
  if (has_products) stream.blas();
}

void LaunchSequence::run(const Call& call, const Launch& launch) const {
  std::array<std::uint64_t, most_arrays + 2> arguments;
  std::array<void*, most_arrays + 2> places;
  std::size_t count = 0;
  const auto pass = [&](std::uint64_t argument) {
    arguments[count] = argument;
    places[count] = &arguments[count];
    ++count;
  };
  for (const Array& array : call.arrays) pass(as_address(array.address(launch)));
  if (call.error) {
    pass(as_address(stream_.fault()));
    pass(*call.error);
  }
  check(driver().cuLaunchKernel(call.function, call.grid[0], call.grid[1], 1, block_threads, 1, 1,
                                0, stream_.handle(), places.data(), nullptr),
        "launch a kernel");
}

void LaunchSequence::run(const Launch& launch, std::size_t /*phase*/, std::size_t /*task*/) const {
  const Gpu::ContextGuard use(stream_.gpu);
  for (const auto& action : actions_) {
    if (const Call* call = std::get_if<Call>(&action)) {
      run(*call, launch);
    } else {
      std::get<Gemm>(action).run(stream_, launch);
    }
  }
}

}  // namespace gradcut::backend::cuda
