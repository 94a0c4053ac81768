// Sharing tensors with other threads and other libraries.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gradcut/function.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// The address of a host tensor's first element, for another library to read and write at any time
/// while the pointer or a copy of it lives. A tape never gives a gradient from such a write: later
/// forward calls copy what they save, and an earlier tape's `backward` throws if the bytes changed.
std::shared_ptr<void> lend(const Tensor& tensor);

/// Copies each of `sources` into the tensor at the same place in `targets`, as one update: a call
/// on another thread sees all of the targets old or all new, and no update of the sources is seen
/// in part. If the sizes differ, it throws and copies nothing.
void copy_atomically(const std::vector<Tensor>& sources, const std::vector<Tensor>& targets);

/// Evaluates a program on a thread that must never wait, while other threads publish new weights.
/// It has its own copies of the weights, so training does not affect it between two calls of
/// `publish`.
class RealTimeFunction {
 public:
  /// Publishes the program's weights. With `threads` left at 0, calls stay on the caller's thread.
  explicit RealTimeFunction(const Program& program, Options options = {});
  RealTimeFunction(RealTimeFunction&& other) noexcept;
  RealTimeFunction& operator=(RealTimeFunction&& other) noexcept;
  ~RealTimeFunction();

  /// Plans and allocates all that `eval` needs for inputs of these shapes, and runs them.
  void warm_up(const Arguments& inputs = {});
  /// As `Function::eval`, on the weights that were published last. Once warm on the CPU, it waits
  /// for no other thread, and allocates and frees nothing. One thread at a time may call it.
  Results eval(const Arguments& inputs = {});

  /// Copies the source's weights of the same names into those that `eval` reads. The copy falls
  /// between two steps of any training. Any thread may call it. If it throws, nothing has been
  /// published.
  void publish(const Function& source);
  void publish(const Program& source);
  /// Publishes only the given weights. The others stay as they were published last.
  void publish(const std::map<std::string, Tensor>& weights);

 private:
  struct State;
  State& state() const;
  std::unique_ptr<State> state_;
};

}  // namespace gradcut
#pragma GCC visibility pop
