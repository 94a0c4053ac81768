// The memory that a plan's updates write, and which other tensors overlap it.
#pragma once

#include <vector>

#include "base/storage.hpp"
#include "plan/plan.hpp"

namespace gradcut::runtime {

/// An UpdatedState stays valid for as long as the same tensors are bound.
class UpdatedState {
 public:
  /// Throws if updated state overlaps other state.
  UpdatedState(const plan::Plan& plan, const std::vector<ir::Source>& sources);

  /// Whether the updates could change a tensor's elements, or its version.
  bool affects(const Tensor& tensor) const;

  /// Counts the updates of one call as writes, so that tapes which saved the old values notice.
  class Write {
   public:
    explicit Write(const UpdatedState& state) : state_(state) {
      for (const Tensor& tensor : state_.tensors_) storage_of(tensor).begin_write();
    }
    Write(const Write&) = delete;
    Write& operator=(const Write&) = delete;
    ~Write() {
      for (const Tensor& tensor : state_.tensors_) storage_of(tensor).end_write();
    }

   private:
    const UpdatedState& state_;
  };

 private:
  /// The updated tensors, sorted by the address of their storage.
  std::vector<Tensor> tensors_;
  bool any_is_borrowed_ = false;
};

}  // namespace gradcut::runtime
