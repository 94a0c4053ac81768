#include "runtime/updated_state.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace gradcut::runtime {
namespace {

const detail::Storage* storage_address(const Tensor& tensor) { return &storage_of(tensor); }

}  // namespace

UpdatedState::UpdatedState(const plan::Plan& plan, const std::vector<ir::Source>& sources) {
  std::vector<std::pair<ByteRange, const plan::Port*>> ranges;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!sources[i].is_state()) continue;
    ranges.emplace_back(range_on_device(sources[i].tensor), &plan.sources[i]);
    if (!plan.sources[i].is_updated) continue;
    tensors_.push_back(sources[i].tensor);
    any_is_borrowed_ |= storage_of(sources[i].tensor).is_borrowed();
  }
  std::ranges::sort(tensors_, {}, storage_address);
  std::ranges::stable_sort(ranges, {}, [](const auto& entry) { return entry.first.begin; });
  for (auto a = ranges.begin(); a != ranges.end(); ++a) {
    for (auto b = a + 1; b != ranges.end() && b->first.begin < a->first.end; ++b) {
      if (a->first.overlaps(b->first) && (a->second->is_updated || b->second->is_updated)) {
        fail(
            "{} and {} share memory, and the call would update one of them: to tie two weights, "
            "use one parameter twice",
            printable(a->second->name), printable(b->second->name));
      }
    }
  }
}

bool UpdatedState::affects(const Tensor& tensor) const {
  if (std::ranges::binary_search(tensors_, storage_address(tensor), {}, storage_address))
    return true;
  return (any_is_borrowed_ || storage_of(tensor).is_borrowed()) &&
         std::ranges::any_of(tensors_,
                             [&](const Tensor& state) { return may_overlap(tensor, state); });
}

}  // namespace gradcut::runtime
