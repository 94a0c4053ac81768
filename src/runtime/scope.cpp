#include "runtime/scope.hpp"

#include <cstring>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/storage.hpp"

namespace gradcut::runtime {

using Kind = plan::Buffer::Kind;

Scope::Scope(std::shared_ptr<const Executable> shared, Device where)
    : executable(std::move(shared)),
      device(where),
      arena(allocate(executable->plan.arena_bytes)),
      scratch(allocate(executable->workers * executable->scratch_bytes)),
      surroundings{scratch.get(), executable->scratch_bytes},
      frame(*executable, arena.get(), surroundings),
      bytes_(executable->plan.arena_bytes + executable->workers * executable->scratch_bytes),
      staging_(executable->plan.sources.size() + executable->plan.seeds.size()) {
  const plan::Plan& plan = executable->plan;
  // Kernels compute on the lanes past the end of a short row too, which should not be subnormal.
  std::memset(scratch.get(), 0, executable->workers * executable->scratch_bytes);
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == Kind::result) bytes_ = checked_add(bytes_, buffer.bytes);
  }
  if (plan.random_key != ir::none)
    frame.buffers[plan.random_key] = reinterpret_cast<std::byte*>(random_key.data());
}

std::size_t Scope::count_growth() {
  const std::size_t before = std::exchange(stack_bytes_, frame.stack_bytes());
  return stack_bytes_ - before;
}

Tensor& Scope::staged(const plan::Port& port, std::size_t number) {
  Tensor& tensor = staging_[number];
  if (!tensor.defined()) tensor = uninitialised(port.dtype, port.sizes, device);
  frame.buffers[port.buffer] = static_cast<std::byte*>(data_of(tensor));
  return tensor;
}

const Tensor* Scope::bind(const plan::Port& port, std::size_t number, const Tensor& tensor,
                          bool copy) {
  if (!copy && tensor.is_contiguous() && storage_of(tensor).device() == device) {
    frame.buffers[port.buffer] = static_cast<std::byte*>(data_of(tensor));
    return nullptr;
  }
  const Tensor& own = staged(port, number);
  copy_elements(view_of(tensor), view_of(own));
  return &own;
}

void Scope::bind_filled(const plan::Port& port, std::size_t number, double value) {
  fill_elements(view_of(staged(port, number)), value);
}

void Scope::hold(const plan::Port& port, const Tensor& tensor) {
  held.push_back({&port, tensor, storage_of(tensor).version()});
}

void Scope::check_held() const {
  for (const auto& [port, tensor, version] : held) {
    if (storage_of(tensor).version() == version) continue;
    fail(
        "{} {} was written after the forward call that saved it, so its gradients would be wrong: "
        "call backward first, or write to a clone()",
        printable(port->name), type_text(tensor));
  }
}

template <class Copy>
void Scope::for_each_saved(const Copy& copy) {
  const plan::Plan& plan = executable->plan;
  std::size_t offset = 0;
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind != Kind::arena || buffer.first_stage >= plan.first_backward_stage ||
        buffer.last_stage < plan.first_backward_stage) {
      continue;
    }
    copy(arena.get() + buffer.offset, offset, buffer.bytes);
    offset += buffer.bytes;
  }
}

void Scope::set_saved_aside() {
  if (aside_ == nullptr) {
    std::size_t total = 0;
    for_each_saved([&](std::byte*, std::size_t, std::size_t bytes) { total += bytes; });
    aside_ = allocate(total);
  }
  for_each_saved([&](std::byte* saved, std::size_t offset, std::size_t bytes) {
    std::memcpy(aside_.get() + offset, saved, bytes);
  });
}

void Scope::put_saved_back() {
  for_each_saved([&](std::byte* saved, std::size_t offset, std::size_t bytes) {
    std::memcpy(saved, aside_.get() + offset, bytes);
  });
}

}  // namespace gradcut::runtime
