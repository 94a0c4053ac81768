// A warp runs as far as it can before the next starts, and every other block runs backward, so a
// kernel that lacks a barrier gives wrong numbers.

#include "backend/cuda/stand_in/device/threads.hpp"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <span>
#include <vector>

#include "backend/cuda/stand_in/device/machine.hpp"

namespace stand_in {
namespace {

using boost::context::fiber;
constexpr unsigned warp_size = 32;

class Block {
 public:
  Block(unsigned threads, const std::function<void()>& kernel)
      : kernel_(kernel), threads_(threads) {
    running = this;
  }

  void run(bool backward) {
    backward_ = backward;
    started_ = 0;
    for (bool is_first = true; is_first || count(threads_, State::at_barrier) > 0;
         is_first = false) {
      if (!is_first && count(threads_, State::at_barrier) < threads_.size())
        refuse(CUDA_ERROR_LAUNCH_FAILED, "some threads have skipped a barrier");
      for (unsigned turn = 0; turn < threads_.size(); turn += warp_size) {
        while (started_ < turn + warp_size) start_worker(turn + warp_size);
        for (unsigned lane = 0; !is_first && lane < warp_size; ++lane) resume(id_of(turn + lane));
        run_shuffles(id_of(turn) / warp_size * warp_size);
      }
    }
  }

  static void barrier() { running->pause(State::at_barrier); }

  static int shuffle(unsigned members, int value, int mask) {
    Thread& own = running->threads_[running->current_];
    own.offered = value;
    own.mask = members == ~0U ? mask : -1;
    running->pause(State::at_shuffle);
    return own.received;
  }

 private:
  enum class State : std::uint8_t { ended, at_barrier, at_shuffle };
  struct Thread {
    State state = State::ended;
    fiber paused;
    int offered = 0;
    int mask = 0;
    int received = 0;
  };

  static std::size_t count(std::span<const Thread> threads, State state) {
    return std::ranges::count(threads, state, &Thread::state);
  }
  unsigned id_of(unsigned turn) const { return backward_ ? threads_.size() - 1 - turn : turn; }

  void select(unsigned id) {
    thread_link().thread = {current_ = id, 0, 0};
    threads_[id].state = State::ended;
  }

  /// A fibre runs one thread after another, until one of them has to wait.
  void start_worker(unsigned end) {
    static boost::context::pooled_fixedsize_stack stacks(std::size_t{64} << 10);
    fiber paused = fiber(std::allocator_arg, stacks, [this, end](fiber&& scheduler) {
                     scheduler_ = std::move(scheduler);
                     while (started_ < end) {
                       select(id_of(started_++));
                       kernel_();
                     }
                     return std::move(scheduler_);
                   }).resume();
    threads_[current_].paused = std::move(paused);
  }

  void pause(State state) {
    threads_[current_].state = state;
    scheduler_ = std::move(scheduler_).resume();
  }

  void resume(unsigned id) {
    select(id);
    threads_[id].paused = std::move(threads_[id].paused).resume();
  }

  void run_shuffles(unsigned first) {
    const std::span warp = std::span(threads_).subspan(first, warp_size);
    while (const std::size_t waiting = count(warp, State::at_shuffle)) {
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        const auto mask = static_cast<unsigned>(warp[lane].mask);
        if (waiting < warp_size || mask >= warp_size)
          refuse(CUDA_ERROR_LAUNCH_FAILED, "a shuffle lacks some threads of its warp");
        warp[lane].received = warp[lane ^ mask].offered;
      }
      for (unsigned lane = 0; lane < warp_size; ++lane) resume(first + lane);
    }
  }

  static inline Block* running = nullptr;
  const std::function<void()>& kernel_;
  std::vector<Thread> threads_;
  fiber scheduler_;
  bool backward_ = false;
  unsigned started_ = 0;
  unsigned current_ = 0;
};

}  // namespace

ThreadLink& thread_link() {
  static ThreadLink link{{}, {}, Block::barrier, Block::shuffle};
  return link;
}

void run_grid(ThreadLink::Index grid, unsigned threads, const std::function<void()>& kernel) {
  if (threads % warp_size != 0 || grid.z != 1)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "the stand-in runs whole warps, in a grid of two dims");
  static bool backward = false;
  // After a refusal it is left as it is, since a kernel's stack cannot be unwound.
  auto* const block = new Block(threads, kernel);
  for (unsigned y = 0; y < grid.y; ++y) {
    for (unsigned x = 0; x < grid.x; ++x) {
      thread_link().block = {grid.x - 1 - x, y, 0};
      block->run(backward = !backward);
    }
  }
  delete block;
}

}  // namespace stand_in
