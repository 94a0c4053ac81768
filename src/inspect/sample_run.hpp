// A program with tensors for all of its sources, which can run whole or one op at a time.
#pragma once

#include "gradcut/inspect.hpp"
#include "ir/graph.hpp"

namespace gradcut::inspect {

/// A program and its inputs. The program has static shapes, no state and no updates: its parameters
/// are inputs like any other.
struct SampleRun {
  /// `program` must be in training or eval mode already. A joint program gets random seeds if
  /// `inputs` leaves them out.
  static SampleRun of(Program program, const std::vector<Tensor>& inputs);

  /// Every run draws the same random numbers.
  std::vector<Tensor> run(const Options& options) const;

  Program program;
  std::vector<Tensor> inputs;
};

/// Every value of one run of a SampleRun.
class Recording {
 public:
  /// Runs the sample with no passes. The sample must outlive the recording.
  Recording(const SampleRun& sample, Device device);

  std::vector<Tensor> outputs() const;
  /// Returns one op with the operands that it had, or nothing if the op cannot run alone or
  /// computes nothing.
  std::optional<SampleRun> alone(const ir::Node& node) const;
  std::vector<Tensor> results_of(const ir::Node& node) const;

 private:
  const ir::Graph& graph_;
  std::vector<Tensor> values_;
};

/// Options with no passes and no fast paths.
Options plain_options(Device device);

}  // namespace gradcut::inspect
