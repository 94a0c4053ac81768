// What takes the steps of a training loop, and holds all that they change.
#pragma once

#include "gradcut/train.hpp"
#include "train/loader.hpp"
#include "train/saved_state.hpp"

namespace gradcut::training {

/// With a cluster, all ranks must make the same calls.
class Stepper {
 public:
  /// The program's first output is its loss.
  static std::unique_ptr<Stepper> make(const Program& program, const TrainOptions& options);

  Stepper() = default;
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  virtual ~Stepper() = default;

  /// Takes in one batch, and with the last of a step updates the weights. Its results start with
  /// the program's outputs.
  virtual Results run(const Shard& shard, bool is_last, double rate) = 0;

  /// The state of the program and of the optimiser, whichever rank holds it.
  virtual Tensors state() = 0;
  virtual void set_state(const Tensors& state) = 0;
  /// By parameter: the weights to judge and to end with, where they are not the program's own.
  virtual Tensors averages() { return {}; }

  /// The names of the parameters that it updates.
  virtual std::vector<std::string> trained() = 0;
  /// What runs the program.
  virtual Function& function() = 0;
  /// Fills in the memory for batches like this one.
  virtual void describe(const Shard& shard, Progress& progress) = 0;
};

/// Overwrites a tensor with one rank's.
void broadcast(Cluster& cluster, Tensor tensor, int from);

}  // namespace gradcut::training
