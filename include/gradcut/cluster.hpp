// The processes that train one model together, each on its share of every batch.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#pragma GCC visibility push(default)
namespace gradcut {

/// All ranks make the same calls in the same order, one at a time but not always from one thread.
/// Each call returns when it is done, and throws if it fails.
class Cluster {
 public:
  Cluster() = default;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  virtual ~Cluster() = default;

  /// Which of the `size()` processes this is, from 0.
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Replaces each number with its sum over the ranks, which must have the same bits on all.
  virtual void sum(std::span<float> numbers) = 0;
  virtual void sum(std::span<double> numbers) = 0;
  /// Gives all ranks the bytes of one.
  virtual void broadcast(std::span<std::byte> bytes, int from) = 0;
};

/// The ranks that mpirun has started this process among; null if it is alone. It loads the module
/// `libgradcut_mpi.so`, from beside the executable or the library, or from where the loader looks.
/// Call it once. If `train` throws, the other ranks are left waiting: let the error end the
/// process, which ends the job.
std::shared_ptr<Cluster> mpi_cluster();

}  // namespace gradcut
#pragma GCC visibility pop
