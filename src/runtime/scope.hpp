// All the memory of one call, kept for the next.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/memory.hpp"
#include "runtime/frame.hpp"
#include "runtime/results.hpp"

namespace gradcut::runtime {

struct CachedPlan;

struct Scope {
  Scope(std::shared_ptr<const Executable> shared, Device where);

  /// Points a port's buffer at a tensor. With `copy`, or where the tensor is strided or on another
  /// device, the buffer is a copy of the scope's own, which is returned.
  const Tensor* bind(const plan::Port& port, std::size_t number, const Tensor& tensor, bool copy);
  /// Points a port's buffer at a tensor of the scope's own, filled with a number.
  void bind_filled(const plan::Port& port, std::size_t number, double value);

  /// Keeps a tensor that backward will read, and notes its version.
  void hold(const plan::Port& port, const Tensor& tensor);
  /// Throws if a held tensor has been written since.
  void check_held() const;

  /// Backward reuses the memory of what forward saved. To repeat it, that is set aside and put
  /// back.
  void set_saved_aside();
  void put_saved_back();

  /// What the scope's memory comes to, for the bound on idle scopes.
  std::size_t bytes() const { return bytes_ + stack_bytes_; }
  /// Counts the stacks of loops anew, and returns how much they have grown.
  std::size_t count_growth();

  std::shared_ptr<const Executable> executable;
  Device device;
  Memory arena;
  Memory scratch;
  Surroundings surroundings;
  Frame frame;
  std::array<std::uint64_t, 2> random_key{};
  ResultPool outputs;
  ResultPool gradients;
  /// Each state tensor whose update is written to a copy, which then has to be copied back.
  std::vector<std::pair<const Tensor*, const Tensor*>> write_backs;

  struct Held {
    const plan::Port* port;
    Tensor tensor;
    std::uint64_t version;
  };
  std::vector<Held> held;
  /// While it is leased.
  std::shared_ptr<CachedPlan> home;

 private:
  Tensor& staged(const plan::Port& port, std::size_t number);
  template <class Copy>
  void for_each_saved(const Copy& copy);

  Memory aside_;
  std::size_t bytes_;
  std::size_t stack_bytes_ = 0;
  /// By port number: sources, then seeds.
  std::vector<Tensor> staging_;
};

}  // namespace gradcut::runtime
