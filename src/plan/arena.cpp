// Optimal packing is NP-hard, so a few heuristics are tried and the best result is kept. One sweep
// in time order is O(n log n) and often optimal. Greedily placing each buffer around those whose
// lifetimes overlap it does better on uneven sizes, but is quadratic, so very large plans skip it.
#include "plan/arena.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace gradcut::plan {
namespace {

struct Item {
  std::size_t bytes;
  std::uint32_t first;
  std::uint32_t last;
};
using Items = std::vector<Item>;

struct Packing {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

template <class Key>
std::vector<std::uint32_t> sorted_by(const Items& items, const Key& key) {
  std::vector<std::uint32_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::uint32_t i) { return key(items[i]); });
  return order;
}

/// The free ranges below the top of an arena that grows when none of them fits.
class FreeList {
 public:
  std::size_t top() const { return top_; }

  std::size_t take(std::size_t bytes) {
    std::size_t offset = top_;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      offset = fit->second;
    } else if (!by_offset_.empty() && end_of(*by_offset_.rbegin()) == top_) {
      offset = by_offset_.rbegin()->first;
    }
    const std::size_t room = offset == top_ ? 0 : remove(offset);
    if (room > bytes) insert(offset + bytes, room - bytes);
    top_ = std::max(top_, checked_add(offset, bytes));
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    const auto after = by_offset_.lower_bound(offset);
    if (after != by_offset_.begin() && end_of(*std::prev(after)) == offset) {
      offset = std::prev(after)->first;
      bytes += remove(offset);
    }
    insert(offset, bytes);
  }

 private:
  static std::size_t end_of(const std::pair<const std::size_t, std::size_t>& range) {
    return range.first + range.second;
  }
  void insert(std::size_t offset, std::size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  std::size_t remove(std::size_t offset) {
    const std::size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t top_ = 0;
};

Packing pack_in_time_order(const Items& items) {
  // Of the items that start together, the longest-lived gets the lowest offset.
  const auto starts = sorted_by(items, [](const Item& a) { return std::pair(a.first, ~a.last); });
  const auto ends = sorted_by(items, [](const Item& a) { return a.last; });
  Packing packing{std::vector<std::size_t>(items.size())};
  FreeList free;
  auto ending = ends.begin();
  for (const std::uint32_t i : starts) {
    for (; items[*ending].last < items[i].first; ++ending) {
      free.give_back(packing.offsets[*ending], items[*ending].bytes);
    }
    packing.offsets[i] = free.take(items[i].bytes);
  }
  packing.bytes = free.top();
  return packing;
}

/// Puts each item, in the given order, into the lowest gap among the items that are live with it.
Packing pack_greedily(const Items& items, const std::vector<std::uint32_t>& order) {
  Packing packing{std::vector<std::size_t>(items.size())};
  std::vector<std::uint32_t> placed;  // sorted by offset
  for (const std::uint32_t i : order) {
    const Item& item = items[i];
    std::size_t offset = 0;
    for (const std::uint32_t other : placed) {
      if (packing.offsets[other] >= offset + item.bytes) break;
      if (items[other].first <= item.last && item.first <= items[other].last) {
        offset = std::max(offset, packing.offsets[other] + items[other].bytes);
      }
    }
    packing.offsets[i] = offset;
    packing.bytes = std::max(packing.bytes, offset + item.bytes);
    const auto offset_of = [&](std::uint32_t other) { return packing.offsets[other]; };
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), i);
  }
  return packing;
}

std::size_t most_alive(const Items& items, std::size_t stages) {
  std::vector<std::size_t> change(stages + 1);
  std::size_t total = 0;
  for (const Item& item : items) {
    total = checked_add(total, item.bytes);
    change[item.first] += item.bytes;
    change[item.last + 1] -= item.bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

Packing pack(const Items& items, std::size_t lower_bound) {
  Packing best = pack_in_time_order(items);
  const auto try_order = [&](const auto& key) {
    constexpr std::size_t most_for_quadratic = 10000;
    if (best.bytes <= lower_bound + lower_bound / 100 || items.size() > most_for_quadratic) return;
    Packing other = pack_greedily(items, sorted_by(items, key));
    if (other.bytes < best.bytes) best = std::move(other);
  };
  const auto life = [](const Item& a) { return a.last - a.first + 1; };
  try_order([&](const Item& a) { return std::pair(~a.bytes, ~life(a)); });
  try_order([&](const Item& a) { return std::pair(~life(a), ~a.bytes); });
  try_order([&](const Item& a) { return -static_cast<double>(a.bytes) * life(a); });
  try_order([&](const Item& a) { return std::pair(~a.last, a.first); });
  return best;
}

/// Lays out one thread's local buffers for a stage, and adds an arena buffer for those of all
/// threads.
void assign_locals(Plan& plan, std::uint32_t stage) {
  Bands& bands = plan.bands[stage];
  const auto longest = static_cast<std::size_t>(
      ceil_div(ceil_div(bands.units, bands.grain), static_cast<std::int64_t>(bands.count)) *
      bands.grain);
  Items items;
  std::map<BufferId, std::size_t> numbers;
  const std::uint32_t first = plan.stage_starts[stage];
  const std::uint32_t members = plan.stage_starts[stage + 1] - first;
  for (std::uint32_t member = 0; member < members; ++member) {
    plan.for_each_buffer(plan.steps[plan.order[first + member]], [&](BufferId id, bool) {
      if (plan.buffers[id].kind != Buffer::Kind::local) return;
      const std::size_t bytes = plan.buffers[id].bytes / bands.units * longest;
      if (numbers.emplace(id, items.size()).second)
        items.push_back({round_up(bytes, alignment), member, member});
      items[numbers[id]].last = member;
    });
  }
  const Packing packing = pack(items, most_alive(items, members));
  for (const auto& [id, number] : numbers) plan.buffers[id].offset = packing.offsets[number];
  bands.bytes_each = packing.bytes;
  bands.memory = plan.add_buffer({.bytes = checked_mul(bands.workers, packing.bytes),
                                  .first_stage = stage,
                                  .last_stage = stage});
}

}  // namespace

void assign_offsets(Plan& plan) {
  const auto stages = static_cast<std::uint32_t>(plan.stage_count());
  for (std::uint32_t stage = 0; stage < stages; ++stage) {
    for (std::size_t i = plan.stage_starts[stage]; i < plan.stage_starts[stage + 1]; ++i) {
      const Step& step = plan.steps[plan.order[i]];
      plan.for_each_buffer(step, [&](BufferId id, bool /*is_written*/) {
        Buffer& buffer = plan.buffers[id];
        const bool lasts = step.sets_up_once && id == step.workspace;
        buffer.first_stage = std::min(buffer.first_stage, lasts ? 0 : stage);
        buffer.last_stage = std::max(buffer.last_stage, lasts ? stages - 1 : stage);
      });
    }
    if (plan.bands[stage].count > 0) assign_locals(plan, stage);
  }
  Items items;
  std::vector<Buffer*> owners;
  for (Buffer& buffer : plan.buffers) {
    if (buffer.kind != Buffer::Kind::arena || buffer.bytes == 0 || buffer.first_stage == none)
      continue;
    items.push_back({round_up(buffer.bytes, alignment), buffer.first_stage, buffer.last_stage});
    owners.push_back(&buffer);
  }
  plan.live_bytes = most_alive(items, plan.stage_count());
  const Packing packing = pack(items, plan.live_bytes);
  for (std::size_t i = 0; i < owners.size(); ++i) owners[i]->offset = packing.offsets[i];
  plan.arena_bytes = packing.bytes;
}

}  // namespace gradcut::plan
