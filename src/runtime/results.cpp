#include "runtime/results.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/storage.hpp"

namespace gradcut {
namespace runtime {
namespace {

template <class T>
bool is_last_reference(const std::shared_ptr<T>& pointer) {
  if (pointer.use_count() != 1) return false;
  // use_count() orders nothing. Taking and dropping a reference makes the last user's accesses,
  // perhaps on another thread, come before ours.
  std::shared_ptr<T>(pointer).reset();
  return true;
}

/// Returns the first free entry, or else replaces the oldest with a new one and moves it to the
/// back.
template <class Entries, class IsFree, class Make>
auto& free_or_new(Entries& entries, const IsFree& is_free, const Make& make) {
  if (const auto found = std::ranges::find_if(entries, is_free); found != entries.end()) {
    return *found;
  }
  entries.front() = make();
  std::ranges::rotate(entries, entries.begin() + 1);
  return entries.back();
}

}  // namespace

std::shared_ptr<ResultBlock> ResultPool::block(const std::shared_ptr<const SlotNames>& names) {
  // Blocks that nobody holds let go of their tensors first, so that those count as free too.
  for (const std::shared_ptr<ResultBlock>& block : blocks_) {
    if (is_last_reference(block)) std::ranges::fill(block->tensors, Tensor());
  }
  return free_or_new(blocks_, is_last_reference<ResultBlock>, [&] {
    return std::make_shared<ResultBlock>(
        ResultBlock{names, std::vector<Tensor>(names->names.size())});
  });
}

const Tensor& ResultPool::tensor(std::size_t number, const plan::Port& port, Device device) {
  if (number >= tensors_.size()) tensors_.resize(number + 1);
  const auto is_free = [](const Tensor& tensor) {
    const auto& header = detail::TensorAccess::header(tensor);
    return is_last_reference(header) && is_last_reference(header->storage);
  };
  return free_or_new(tensors_[number], is_free, [&] {
    return port.buffer == ir::none ? hollow(port.dtype, port.sizes, device)
                                   : uninitialised(port.dtype, port.sizes, device);
  });
}

Results CallAccess::make_results(std::shared_ptr<const ResultBlock> block) {
  Results results;
  results.block_ = std::move(block);
  return results;
}

}  // namespace runtime

std::size_t Results::size() const { return block_ ? block_->tensors.size() : 0; }
const Tensor* Results::begin() const { return block_ ? block_->tensors.data() : nullptr; }
const Tensor* Results::end() const { return begin() + size(); }

const std::vector<std::string>& Results::names() const {
  static const std::vector<std::string> no_names;
  return block_ ? block_->names->names : no_names;
}

Tensor Results::operator[](std::size_t index) const {
  if (index >= size()) fail("there is no result {} among {}", index, size());
  return block_->tensors[index];
}

Tensor Results::operator[](std::string_view name) const {
  const auto found = std::ranges::find(names(), name);
  if (found == names().end()) {
    fail("there is no result named {}{}", printable(name), suggestion(name, names()));
  }
  return block_->tensors[found - names().begin()];
}

Tree<Tensor> Results::tree() const {
  if (!block_) return Tree<Tensor>::map({});
  std::map<std::string, Tensor> loose;
  for (std::size_t i = 0; i < size(); ++i) loose[names()[i]] = block_->tensors[i];
  const auto take = [&](const std::string& name, ir::Leaf /*leaf*/) {
    const auto entry = loose.extract(name);
    return entry && entry.mapped().defined() ? Tree<Tensor>(entry.mapped()) : Tree<Tensor>();
  };
  Tree<Tensor>::Map entries;
  for (const auto& [name, nest] : block_->names->nests)
    entries[name] = nest.transform<Tensor>(name, take);
  while (!loose.empty()) {
    const std::string name = loose.begin()->first;
    entries[name] = take(name, {});
  }
  return Tree<Tensor>::map(std::move(entries));
}

}  // namespace gradcut
