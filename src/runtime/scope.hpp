// All the memory of one call, kept for the next.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/memory.hpp"
#include "gradcut/function.hpp"
#include "runtime/frame.hpp"
#include "runtime/recordings.hpp"
#include "runtime/results.hpp"

namespace gradcut::runtime {

struct CachedPlan;

struct Scope {
  Scope(std::shared_ptr<const Executable> shared, Device where, bool records);

  /// To be held from the first binding to the end of the run.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> begin_call();

  enum class Role : std::uint8_t { argument, state };
  /// Points a port's buffer at a tensor. With `copy`, or where the tensor is strided or on another
  /// device, the buffer is a copy of the scope's own, which is returned.
  const Tensor* bind(const plan::Port& port, std::size_t number, const Tensor& tensor, Role role,
                     bool copy);
  /// Has the steps write into a tensor of the scope's device.
  void bind_result(const plan::Port& port, const Tensor& tensor);
  /// Points a port's buffer at a tensor of the scope's own, filled with ones.
  void bind_ones(const plan::Port& port, std::size_t number);
  /// Points a port's buffer at a value that forward saved in another scope, or at a contiguous
  /// copy.
  void bind_saved(const plan::Port& port, std::size_t number, const Scope& tape,
                  const plan::Slot& slot);

  void set_random_key(std::uint64_t seed, std::uint64_t call);
  /// Runs one half on what has been bound.
  void run(Half half);
  /// For `Function::capture`. From now on it reads a GPU's tensors where they lie, and always
  /// replays.
  void dedicate() { is_dedicated_ = true; }
  /// Records the forward half, and runs nothing.
  void record() {
    recordings_[0].find_or_record(frame);
    written_.clear();
  }
  Queue* queue() const { return executable->queue.get(); }

  /// Keeps a tensor that backward will read, and notes its version.
  void hold(const plan::Port& port, const Tensor& tensor);
  /// Throws if a held tensor has been written since.
  void check_held() const;
  /// On a GPU, orders this scope's queue with the others that use the held tensors.
  void follow_held();

  /// Backward reuses the memory of what forward saved. To repeat it, that is set aside and put
  /// back.
  void set_saved_aside();
  void put_saved_back();

  /// What the scope's memory comes to, for the bound on idle scopes.
  std::size_t bytes() const { return bytes_ + stack_bytes_; }
  /// Counts the stacks of loops anew, and returns how much they have grown.
  std::size_t count_growth();
  /// Adds the captures and replays since the last time.
  void count_recordings(Statistics& statistics);

  std::shared_ptr<const Executable> executable;
  Device device;
  std::shared_ptr<std::byte> arena;
  Memory scratch;
  ExecutionContext context;
  Frame frame;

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
  /// Forgets the tensors of a call.
  void release();
  /// While it is leased.
  std::shared_ptr<CachedPlan> home;

 private:
  /// A port's own copy.
  struct Staged {
    Tensor tensor;
    /// On a GPU, what it holds already: a version of some state, or ones throughout.
    Tensor source;
    std::uint64_t version = 0;
    bool holds_ones = false;
  };

  void point(const plan::Port& port, const Tensor& tensor, bool is_written);
  bool can_bind_in_place(const plan::Port& port, const Tensor& tensor, Role role) const;
  Staged& staged(const plan::Port& port, std::size_t number);
  template <class Copy>
  void for_each_saved(const Copy& copy);

  bool records_;
  bool is_dedicated_ = false;
  std::array<Recordings, 2> recordings_{Recordings(Half::forward), Recordings(Half::backward)};
  std::pair<std::size_t, std::size_t> counted_recordings_;
  /// Those whose mirrors the next run writes.
  std::vector<detail::Storage*> written_;
  std::shared_ptr<std::byte> random_key_;
  std::shared_ptr<std::byte> aside_;
  std::size_t bytes_;
  std::size_t stack_bytes_ = 0;
  /// By port number: sources, then seeds.
  std::vector<Staged> staging_;
};

}  // namespace gradcut::runtime
