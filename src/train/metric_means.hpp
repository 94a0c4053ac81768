// The means of a program's metrics over batches.
#pragma once

#include "gradcut/train.hpp"
#include "train/loader.hpp"

namespace gradcut::training {

/// The weighted sum of each metric, and then that of the weights.
using Sums = std::vector<double>;

/// The output that says how much a batch counts; undefined if its rows do.
Value weight_output(const Program& program);

class MetricMeans {
 public:
  /// Throws unless the program has a loss.
  explicit MetricMeans(const Program& program);

  const std::vector<std::string>& names() const { return names_; }
  Sums empty() const { return Sums(names_.size() + 1); }
  void add(Sums& sums, const Results& outputs, std::int64_t rows) const;
  /// NaN if nothing has had any weight.
  void put_means(const Sums& sums, Metrics& metrics) const;

  /// Over all batches of all ranks, in eval mode.
  Metrics evaluate(const Function& function, Loader& loader, Cluster* cluster) const;

 private:
  std::vector<std::string> names_;
  std::vector<std::size_t> outputs_;
  std::optional<std::size_t> weight_;
};

}  // namespace gradcut::training
