// Summing gradients over the ranks while backward goes on.
#pragma once

#include <deque>

#include "gradcut/cluster.hpp"
#include "gradcut/program.hpp"
#include "train/worker.hpp"

namespace gradcut::training {

/// Runs the all-reduces of one program on a background thread. The program must not run after this
/// is destroyed.
class AllReduce {
 public:
  explicit AllReduce(std::shared_ptr<Cluster> cluster);
  AllReduce(const AllReduce&) = delete;
  AllReduce& operator=(const AllReduce&) = delete;
  ~AllReduce();

  /// Inserts the all-reduce ops into the program. They gather the values into buckets in the order
  /// that they are computed, send each bucket as soon as it is full, and wait for all buckets at
  /// the end. Returns the values' sums. If `factor` is given, each value is multiplied by it first.
  Values insert(Program& program, const Values& values, const Value& factor);

 private:
  struct Bucket {
    Tensor numbers;
    std::future<void> sent;
  };
  static void register_ops();
  Values received(const Value& ticket, std::size_t bucket, const Values& like) const;

  std::shared_ptr<Cluster> cluster_;
  std::int64_t number_ = 0;
  std::deque<Bucket> buckets_;
  Worker worker_;
};

}  // namespace gradcut::training
