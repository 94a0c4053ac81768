// What the kernels of top_k share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>

namespace gradcut::ops {

/// Fills `order` with indices, of which the first `k` are those of the top elements, in order.
template <class Read>
void order_top(std::span<std::int64_t> order, std::int64_t k, bool largest, const Read& read) {
  const auto comes_first = [&](std::int64_t i, std::int64_t j) {
    const auto a = read(largest ? i : j);
    const auto b = read(largest ? j : i);
    if (std::isnan(a) != std::isnan(b)) return std::isnan(a);
    return a == b || std::isnan(a) ? i < j : a > b;
  };
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + k, order.end(), comes_first);
}

}  // namespace gradcut::ops
