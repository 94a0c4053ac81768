// Lending a tensor's memory, and copying several tensors as one update.
#include "gradcut/sharing.hpp"

#include "base/fail.hpp"
#include "base/storage.hpp"
#include "runtime/state_lock.hpp"

namespace gradcut {
namespace {

class Loan {
 public:
  explicit Loan(Tensor tensor) : tensor_(std::move(tensor)) { storage_of(tensor_).begin_loan(); }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { storage_of(tensor_).end_loan(); }

 private:
  Tensor tensor_;
};

}  // namespace

std::shared_ptr<void> lend(const Tensor& tensor) {
  if (!tensor.defined()) fail("cannot lend an undefined tensor");
  if (is_gpu(tensor.device())) {
    fail("cannot lend {}, which is on {}: copy it to the host with to()", type_text(tensor),
         to_string(tensor.device()));
  }
  return {std::make_shared<Loan>(tensor), place_of(tensor).data};
}

void copy_atomically(const std::vector<Tensor>& sources, const std::vector<Tensor>& targets) {
  const std::size_t count = sources.size();
  if (count != targets.size())
    fail("cannot copy {} into {}", counted(count, "tensor"), targets.size());
  runtime::StateLock lock(2 * count);
  for (std::size_t i = 0; i < count; ++i) {
    if (!sources[i].defined() || !targets[i].defined() || sources[i].sizes() != targets[i].sizes())
      fail("cannot copy {} into {}, as tensor {}", type_text(sources[i]), type_text(targets[i]), i);
    lock.set_tensor(i, targets[i]);
    lock.set_updated(i);
    lock.set_tensor(count + i, sources[i]);
  }
  const runtime::StateLock::Guard guard(lock, runtime::StateLock::Access::update);
  for (std::size_t i = 0; i < count; ++i) Tensor(targets[i]).copy_from(sources[i]);
}

}  // namespace gradcut
