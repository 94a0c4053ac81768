// A program with numbers for all of its sources, and its ops one at a time.
#pragma once

#include "gradcut/inspect.hpp"
#include "ir/graph.hpp"

namespace gradcut::inspect {

/// It has static shapes, no state and no updates: its parameters are inputs like any other.
struct SampleRun {
  /// `program` is in its mode already. A joint program's seeds are made up, if `inputs` leaves them
  /// out.
  static SampleRun of(Program program, const std::vector<Tensor>& inputs);

  /// Every run draws the same random numbers.
  std::vector<Tensor> run(const Options& options) const;

  Program program;
  std::vector<Tensor> inputs;
};

/// Every value of one run of a SampleRun.
class Recording {
 public:
  /// It runs no passes. The sample must outlive it.
  Recording(const SampleRun& sample, Device device);

  std::vector<Tensor> outputs() const;
  /// An op on the operands that it had. Nothing for one that cannot run alone, or computes nothing.
  std::optional<SampleRun> alone(const ir::Node& node) const;
  std::vector<Tensor> results_of(const ir::Node& node) const;

 private:
  const ir::Graph& graph_;
  std::vector<Tensor> values_;
};

/// No passes and no fast paths.
Options plain_options(Device device);

}  // namespace gradcut::inspect
