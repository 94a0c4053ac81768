// Summing gradients over the ranks while backward goes on.
#pragma once

#include <deque>

#include "gradcut/cluster.hpp"
#include "gradcut/program.hpp"
#include "train/worker.hpp"

namespace gradcut::training {

/// A thread that does the sums of one program, which must not run once this is gone.
class AllReduce {
 public:
  explicit AllReduce(std::shared_ptr<Cluster> cluster);
  AllReduce(const AllReduce&) = delete;
  AllReduce& operator=(const AllReduce&) = delete;
  ~AllReduce();

  /// The pass. It gathers the values into buckets in the order that they are computed, sends each
  /// bucket as soon as it is full, and waits for them all at the end. It returns the values' sums,
  /// each of which it first multiplies by `factor`, if that is given.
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
