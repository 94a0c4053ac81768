// Matches the arguments of a call to their slots.
#pragma once

#include <array>
#include <memory_resource>
#include <string_view>
#include <vector>

#include "runtime/results.hpp"

namespace gradcut::runtime {

/// One tensor for each slot, or null. It allocates only if very many arguments are given by name.
class Slots {
 public:
  /// `noun` is `input` or `seed`, for errors. Unless `may_omit`, every slot must be filled.
  Slots(const Arguments& arguments, const SlotNames& slots, std::string_view noun, bool may_omit);

  std::size_t size() const { return size_; }
  const Tensor* operator[](std::size_t slot) const {
    const Tensor* tensor = slot < positional_.size() ? &positional_[slot] : nullptr;
    if (!named_.empty()) tensor = named_[slot];
    return tensor != nullptr && tensor->defined() ? tensor : nullptr;
  }

 private:
  std::size_t size_;
  std::span<const Tensor> positional_;
  alignas(void*) std::array<std::byte, 512> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), sizeof(room_)};
  std::pmr::vector<const Tensor*> named_{&memory_};
};

}  // namespace gradcut::runtime
