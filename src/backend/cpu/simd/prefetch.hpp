// Software prefetching under a product. The multiply-adds leave the memory system idle, so the
// microkernel asks for one cache line every few steps, of whatever the thread will need next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace gradcut::backend::cpu {

/// Prefetches the line `bytes` past an address. It need not be valid memory.
[[gnu::always_inline]] inline void prefetch_at(const void* base, std::int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::intptr_t>(base) + bytes),
                     0, 2);
}

/// `runs` runs of `length` bytes that lie `stride` bytes apart. It need not be valid memory.
struct Region {
  Region() = default;
  Region(const void* memory, std::int64_t run_count, std::int64_t run_stride,
         std::int64_t run_length)
      : first(reinterpret_cast<std::intptr_t>(memory)),
        runs(run_count),
        stride(run_stride),
        length(run_length) {}

  std::intptr_t first = 0;
  std::int64_t runs = 0;
  std::int64_t stride = 0;
  std::int64_t length = 0;
};

/// Prefetches the lines of a region in order.
class RegionWalk {
 public:
  RegionWalk() = default;
  explicit RegionWalk(const Region& region)
      : at_(region.first), length_(region.length), stride_(region.stride) {
    std::int64_t runs = region.runs;
    if (runs > 1 && stride_ == length_) {
      length_ *= runs;
      runs = 1;
    }
    length_ += runs == 1 || stride_ % line == 0 ? at_ % line : line - 1;
    length_ = (length_ + line - 1) / line * line;
    end_ = at_ + length_;
    left_ = runs * (length_ / line);
  }

  bool is_done() const { return left_ == 0; }

  [[gnu::always_inline]] void step() {
    if (left_ == 0) return;
    --left_;
    prefetch_at(nullptr, at_);
    at_ += line;
    if (at_ != end_) return;
    end_ += stride_;
    at_ = end_ - length_;
  }

 private:
  static constexpr std::int64_t line = 64;
  std::intptr_t at_ = 0;
  std::intptr_t end_ = 0;
  std::int64_t length_ = 0;
  std::int64_t stride_ = 0;
  std::int64_t left_ = 0;
};

/// What a product has yet to prefetch: an urgent region, and others for when that is done.
class Prefetcher {
 public:
  void need_next(const Region& region) { urgent_ = RegionWalk(region); }
  void need_later(std::span<const Region> regions) {
    later_ = {};
    waiting_ = regions;
  }

  /// The walk for the next tile to continue, or null if all are done.
  RegionWalk* walk() {
    if (!urgent_.is_done()) return &urgent_;
    for (; later_.is_done() && !waiting_.empty(); waiting_ = waiting_.subspan(1))
      later_ = RegionWalk(waiting_[0]);
    return later_.is_done() ? nullptr : &later_;
  }

 private:
  RegionWalk urgent_;
  RegionWalk later_;
  std::span<const Region> waiting_;
};

}  // namespace gradcut::backend::cpu
