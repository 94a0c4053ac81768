#include "train/loader.hpp"

#include <chrono>
#include <cmath>
#include <numeric>

#include "gradcut/random.hpp"
#include "train/common.hpp"

namespace gradcut::training {

DataLoader::DataLoader(const Program& program, Data data, const Order& order,
                       const Cluster* cluster)
    : data_(std::move(data)),
      order_(order),
      rank_(cluster == nullptr ? 0 : cluster->rank()),
      ranks_(cluster == nullptr ? 1 : cluster->size()) {
  if (data_ == nullptr || data_->size() < 1) refuse("the data has no rows");
  if (order.batch < 1) refuse("a batch cannot have {} rows", order.batch);
  batches_ = (data_->size() - 1) / order.batch + 1;
  rows_.resize(data_->size());
  std::iota(rows_.begin(), rows_.end(), 0);
  for (const Value& input : program.inputs()) inputs_.emplace_back(input.name(), input.dtype());
}

Shard DataLoader::get(std::int64_t epoch, std::int64_t batch) {
  const std::int64_t number = epoch * batches_ + batch;
  if (reading_.valid()) reading_.wait();
  std::future<void> reading = std::move(reading_);
  if (reading.valid() && prefetched_ == number) reading.get();
  Shard shard = prefetched_ == number ? std::exchange(next_, {}) : read(number);
  // Waking a thread, which then takes a core from the step, costs more than a quick read does.
  constexpr double worth_a_thread = 150e-6;
  prefetched_ = order_.prefetches && seconds_to_read_ > worth_a_thread ? number + 1 : -1;
  if (prefetched_ >= 0) reading_ = worker_.submit([this] { next_ = read(prefetched_); });
  return shard;
}

Shard DataLoader::read(std::int64_t number) {
  const std::int64_t epoch = number / batches_;
  if (order_.seed && shuffled_epoch_ != epoch) {
    constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;  // keeps the epochs of nearby seeds apart
    rows_ = Random(*order_.seed + odd * (epoch + 1))
                .permutation(std::ssize(rows_))
                .to_vector<std::int64_t>();
    shuffled_epoch_ = epoch;
  }
  const std::int64_t first = number % batches_ * order_.batch;
  const std::int64_t count = std::min(order_.batch, std::ssize(rows_) - first);
  const std::int64_t begin = count * rank_ / ranks_;
  Shard shard{{}, count * (rank_ + 1) / ranks_ - begin};
  const std::span rows =
      std::span(rows_).subspan(first + begin, std::max<std::int64_t>(shard.rows, 1));

  const auto start = std::chrono::steady_clock::now();
  const Batch batch = data_->read(rows, epoch);
  for (const auto& [name, dtype] : inputs_) {
    const auto found = batch.find(name);
    if (found == batch.end() || !found->second.defined()) {
      std::string names;
      for (const auto& entry : batch) names += " " + entry.first;
      refuse("the data has nothing for the input {}; it has{}", name, names);
    }
    // A tensor is converted to the input's dtype if that loses no fraction. The call refuses any
    // other mismatch.
    const Tensor& tensor = found->second;
    shard.inputs.push_back(
        is_float(dtype) || (dtype == i64 && !is_float(tensor.dtype())) ? tensor.to(dtype) : tensor);
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  seconds_to_read_ =
      seconds_to_read_ == 0 ? taken.count() : std::lerp(seconds_to_read_, taken.count(), 0.1);
  return shard;
}

}  // namespace gradcut::training
